"""Mel-frequency cepstral coefficients of each step, with librosa's conventions, averaged over the step."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.sound import Sound, SoundRequest
from boldcast.store.facts import Facts

MEL_BANDS = 128


class Mfcc(Extractor):
    """The mean cepstral coefficients of each step, with a column for each."""

    coefficients: int = Field(20, ge=1, le=MEL_BANDS, description="The number of coefficients that are kept.")
    rate_hz: int = Field(22_050, ge=4000, le=192_000, description="The sound is first resampled to this rate.")
    window_samples: int = Field(2048, ge=64, le=65_536, description="The number of samples in each Fourier transform.")
    hop_samples: int = Field(512, ge=16, description="The number of samples from one Fourier transform to the next.")

    reads = "audio"

    def request(self, steps: Steps) -> SoundRequest:
        return SoundRequest(steps.starts[0], steps.ends[-1], self.rate_hz)

    def expected_width(self, source: Path, facts: Facts) -> int:
        return self.coefficients

    def compute(self, model: None, clip: Sound, steps: Steps) -> Rows:
        import torch

        # Each step goes alone, since the 80 dB floor is set by the loudest moment of the input.
        sounds = (torch.from_numpy(clip.cut(start, end - start)) for start, end in steps.filled)
        return steps.rows(np.stack([_transform(self)(sound).mean(-1).numpy() for sound in sounds]))


@cache
def _transform(options: Mfcc) -> Any:
    from torchaudio.transforms import MFCC

    mel = {"n_fft": options.window_samples, "hop_length": options.hop_samples, "n_mels": MEL_BANDS}
    conventions = {"mel_scale": "slaney", "norm": "slaney", "pad_mode": "constant"}
    return MFCC(options.rate_hz, options.coefficients, melkwargs=mel | conventions)
