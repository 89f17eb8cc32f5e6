"""What the pretrained picture models share: their processor's resizing, done in the decoder."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from boldcast.features.extractors.pretrained import Example, Pretrained
from boldcast.features.series import Steps
from boldcast.media.frames import FrameRequest, Frames, Geometry

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network

PILLOW_BILINEAR = 2


class VisionModel(Pretrained):
    """The base of pretrained picture models. It has the decoder resize frames as the model's processor would.

    A subclass gives a default `model` and implements `frame_times` and `states`. The batch is uint8 (examples, frames,
    height, width, 3), which `pixel_values` normalises.
    """

    reads = "video"

    def frame_times(self, steps: Steps) -> np.ndarray:
        """Return the times of the frames that the model sees for each step, as (steps, frames)."""
        raise NotImplementedError

    def request(self, steps: Steps) -> FrameRequest:
        return FrameRequest(np.unique(self.frame_times(steps)), self.geometry)

    def examples(self, network: Network, clip: Frames, steps: Steps) -> Iterator[Example]:
        """Yield each step's frames as one input."""
        for step, frames in enumerate(clip.showing(self.frame_times(steps))):
            yield Example(clip.pixels[frames], np.array([step]))

    def positions(self, steps: Steps) -> float:
        patches = np.prod(self.geometry.crop or self.geometry.scale_to) / self.config.get("patch_size", 32) ** 2
        return self.frame_times(steps).size * float(patches) / self.config.get("tubelet_size", 1)

    def check_model(self) -> None:
        super().check_model()
        _ = self.geometry

    @property
    def processor(self) -> dict[str, Any]:
        """The settings of the model's own image or video processor."""
        return self.settings("video_preprocessor_config.json", "preprocessor_config.json")

    @property
    def geometry(self) -> Geometry:
        """The scaling and cropping that the model's processor would do."""
        processor = self.processor
        size = _size(processor.get("size") or 224)
        crop = _size(processor["crop_size"]) if processor.get("crop_size") else size
        crop = (crop, crop) if isinstance(crop, int) else crop
        is_bilinear = processor.get("resample", PILLOW_BILINEAR) == PILLOW_BILINEAR
        interpolation: Literal["bilinear", "bicubic"] = "bilinear" if is_bilinear else "bicubic"
        if "crop_pct" in processor and isinstance(size, int) and size < 384:  # ConvNeXt's rule, which ResNets share
            return Geometry(int(size / processor["crop_pct"]), crop, interpolation)
        if processor.get("do_center_crop"):
            return Geometry(size, crop, interpolation)
        return Geometry((size, size) if isinstance(size, int) else size, None, interpolation)

    def pixel_values(self, pixels: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Return normalised floats (..., 3, height, width) on the device, from uint8 (..., height, width, 3)."""
        import torch

        from boldcast.features.networks.transfers import upload

        values = upload(pixels, device).movedim(-1, -3).contiguous().float()
        processor = self.processor
        scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
        if not processor.get("do_normalize", True):
            return values.mul_(scale)
        mean, spread = (
            upload(torch.tensor(processor.get(key, 0.5), dtype=values.dtype), device).view(-1, 1, 1)
            for key in ("image_mean", "image_std")
        )
        return values.mul_(scale / spread).sub_(mean / spread)


def _size(size: int | dict[str, int]) -> int | tuple[int, int]:
    return size if isinstance(size, int) else size.get("shortest_edge") or (size["height"], size["width"])
