"""Any Hugging Face video model on a clip that ends with each step, averaged over its tokens."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from boldcast.errors import InputError
from boldcast.features.extractors.pretrained import ModelName
from boldcast.features.extractors.vision_model import VisionModel
from boldcast.features.series import Steps

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network


class VideoModel(VisionModel):
    """The states of a video model on a trailing clip."""

    model: ModelName = "facebook/vjepa2-vitl-fpc64-256"
    frames: int | None = Field(
        None,
        ge=1,
        le=512,
        description="The number of frames in each clip. By default it is as many as the model was trained on.",
    )
    window: float = Field(4.0, gt=0, le=600, description="The length in seconds of the clip that ends with each step.")

    def check_model(self) -> None:
        super().check_model()
        if not self.trained_frames:
            raise InputError(f"model: '{self.model}' does not take clips; use `kind: image` for it")
        if self.frames not in (None, self.config.get("num_frames", self.frames)):
            raise InputError(f"frames: '{self.model}' takes exactly {self.trained_frames}; leave the key out")

    @property
    def trained_frames(self) -> int:
        """The number of frames in the model's training clips, or 0 if it does not take clips."""
        return self.config.get("frames_per_clip") or self.config.get("num_frames") or 0

    @property
    def look_back(self) -> float:
        return self.window

    def frame_times(self, steps: Steps) -> np.ndarray:
        return steps.centres(self.frames or self.trained_frames, self.window)

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        extra = {"skip_predictor": True} if self.config.get("model_type") == "vjepa2" else {}
        return [state.mean(1, keepdim=True) for state in network(self.pixel_values(batch, network.device), **extra)]
