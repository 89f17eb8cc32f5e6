"""Any Hugging Face image model on a few frames of each step, averaged."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from boldcast.features.extractors.pretrained import Example, ModelName
from boldcast.features.extractors.vision_model import VisionModel
from boldcast.features.series import Steps
from boldcast.media.frames import Frames

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network


class ImageModel(VisionModel):
    """The states of an image model, averaged over the frames of each step."""

    model: ModelName = "facebook/dinov2-small"
    frames: int = Field(3, ge=1, le=256, description="The number of frames in each step whose states are averaged.")
    pool: Literal["mean", "cls"] = Field(
        "mean",
        description="With `mean` all the tokens of a frame are averaged, and with `cls` the first is taken alone.",
    )

    def frame_times(self, steps: Steps) -> np.ndarray:
        return steps.centres(self.frames)

    def build(self, folder: Path) -> torch.nn.Module:
        model = super().build(folder)
        return getattr(model, "vision_model", model)  # CLIP and its kin also have a text tower

    def examples(self, network: Network, clip: Frames, steps: Steps) -> Iterator[Example]:
        showing = clip.showing(self.frame_times(steps))
        for frame in np.unique(showing):  # a frame that stays on screen is run once
            at = np.nonzero(showing == frame)[0]
            yield Example(clip.pixels[frame], at, np.tile([0.0, 1.0], (len(at), 1)))

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        states = network(pixel_values=self.pixel_values(batch, network.device))
        tokens = [state.flatten(2).mT if state.ndim == 4 else state for state in states]  # a convolutional map
        return [each[:, :1] if self.pool == "cls" else each.mean(1, keepdim=True) for each in tokens]
