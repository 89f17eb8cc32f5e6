"""X-CLIP's vision tower on the frames of each step: the mean over tokens, then the maximum over frames."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boldcast.features.extractors.pretrained import ModelName
from boldcast.features.extractors.vision_model import VisionModel
from boldcast.features.series import Steps

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network


class XClip(VisionModel):
    """The states of X-CLIP's vision tower."""

    model: ModelName = "microsoft/xclip-base-patch32"

    model_types = ("xclip",)
    default_depth = 0.95  # the last block but one, of 12 or 24

    def frame_times(self, steps: Steps) -> np.ndarray:
        return steps.centres(self.config.get("num_frames", 8))

    def build(self, folder: Path) -> torch.nn.Module:
        from transformers import XCLIPModel

        from boldcast.features.networks.network import load_weights

        return load_weights(XCLIPModel, folder).vision_model

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        states = network(pixel_values=self.pixel_values(batch.flatten(0, 1), network.device))
        return [state.mean(1).unflatten(0, batch.shape[:2]).amax(1, keepdim=True) for state in states]
