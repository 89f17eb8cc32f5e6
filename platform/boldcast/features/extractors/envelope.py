"""RMS and peak amplitude of the mono mix, at the file's own sampling rate."""

import numpy as np

from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.sound import Sound, SoundRequest


class Envelope(Extractor):
    """The RMS and the peak amplitude of each step, as two columns."""

    reads = "audio"

    def request(self, steps: Steps) -> SoundRequest:
        return SoundRequest(steps.starts[0], steps.ends[-1], rate_hz=None)

    def compute(self, model: None, clip: Sound, steps: Steps) -> Rows:
        parts = [clip.samples[first:stop].astype(float) for first, stop in clip.index(steps.filled)]
        levels = [(np.sqrt(np.square(part).sum() / max(len(part), 1)), np.abs(part).max(initial=0)) for part in parts]
        return steps.rows(np.array(levels))
