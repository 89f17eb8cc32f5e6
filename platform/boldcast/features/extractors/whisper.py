"""Whisper's encoder states, averaged over the real frames of each step."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from boldcast.features.extractors.pretrained import ModelName
from boldcast.features.extractors.sound_model import SoundModel

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network

DECADES = 8  # of power that Whisper hears, below an input's loudest


class Whisper(SoundModel):
    """The states of Whisper's encoder, whose inputs are padded to 30 s."""

    model: ModelName = "openai/whisper-base"

    model_types = ("whisper",)
    padded_to = 30.0

    def build(self, folder: Path) -> torch.nn.Module:
        from transformers import WhisperModel

        from boldcast.features.networks.network import load_weights

        return load_weights(WhisperModel, folder).encoder

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        import torch

        # The processor's own spectrogram would bring the values back to the host, and wait for the GPU to do so.
        processor: Any = network.sound_processor
        sound, filters = (network.upload(values.float()) for values in (batch, torch.from_numpy(processor.mel_filters)))
        window = torch.hann_window(processor.n_fft, device=network.device)
        spectra = torch.stft(sound, processor.n_fft, processor.hop_length, window=window, return_complex=True)
        levels = (filters.T @ spectra[..., :-1].abs().square().contiguous()).clamp(min=1e-10).log10()
        return network(input_features=levels.maximum(levels.amax((1, 2), keepdim=True) - DECADES) / 4 + 1)
