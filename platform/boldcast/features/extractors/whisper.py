"""Whisper's encoder states, averaged over the real frames of each step."""

from pathlib import Path
from typing import TYPE_CHECKING

from boldcast.features.extractors.pretrained import ModelName
from boldcast.features.extractors.sound_model import SoundModel

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network


class Whisper(SoundModel):
    """The states of Whisper's encoder, whose inputs are padded to 30 s."""

    model: ModelName = "openai/whisper-base"

    model_types = ("whisper",)
    padded_to = 30.0

    def build(self, folder: Path) -> "torch.nn.Module":
        from transformers import WhisperModel

        from boldcast.features.networks.network import load_weights

        return load_weights(WhisperModel, folder).encoder

    def states(self, network: "Network", batch: "torch.Tensor") -> list["torch.Tensor"]:
        mel = network.sound_processor(
            batch.numpy(), sampling_rate=self.rate_hz, return_tensors="pt", device=str(network.device)
        )
        return network(input_features=mel["input_features"].to(network.device))
