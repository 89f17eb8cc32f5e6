"""Choosing the frames that show at given times, and scaling them as they leave the decoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, pairwise
from typing import Literal

import numpy as np
from av.video.reformatter import VideoReformatter

from boldcast.media.display import Picture

STAMP_ROUNDING = 0.00051  # Matroska keeps times to the nearest millisecond


@dataclass(frozen=True)
class Geometry:
    """The size to which a picture is scaled, and the size of the centre that is then cropped from it."""

    scale_to: tuple[int, int] | int  # height and width, or the length of the short side
    crop: tuple[int, int] | None = None
    interpolation: Literal["area", "bilinear", "bicubic"] = "bilinear"


@dataclass(frozen=True, eq=False)
class FrameRequest:
    """A request for the frames that are on screen at these times, in seconds."""

    times: np.ndarray  # ascending
    geometry: Geometry
    every_frame: bool = False  # also the frames between the times


@dataclass(frozen=True, eq=False)
class Frames:
    """Decoded frames, in the order in which they appear."""

    times: np.ndarray  # when each frame appears
    pixels: np.ndarray  # (frames, height, width, 3) uint8 RGB

    def showing(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the frame on screen at each time, in their shape. The outer frames extend outwards."""
        return np.maximum(np.searchsorted(self.times - STAMP_ROUNDING, times, side="right") - 1, 0)


def select_frames(pictures: Iterable[Picture], requests: Sequence[FrameRequest]) -> list[Frames]:
    """Return the frames for each request, from one forward pass that stops after the last time wanted."""
    scalers = {request.geometry: VideoReformatter() for request in requests}
    kept: list[dict[float, np.ndarray]] = [{} for _ in requests]
    served = [0] * len(requests)
    for picture, following in pairwise(chain(pictures, [None])):
        assert picture is not None
        until = following.time - STAMP_ROUNDING if following else np.inf
        scaled: dict[Geometry, np.ndarray] = {}
        for index, request in enumerate(requests):
            reached = int(request.times.searchsorted(until))
            if reached > served[index] or (request.every_frame and 0 < reached < len(request.times)):
                if request.geometry not in scaled:
                    scaled[request.geometry] = _scale(picture, request.geometry, scalers[request.geometry])
                kept[index][picture.time] = scaled[request.geometry]
            served[index] = reached
        if all(count == len(request.times) for count, request in zip(served, requests, strict=True)):
            break
    return [Frames(np.array(list(frames)), _stacked(list(frames.values()))) for frames in kept]


def _stacked(pictures: list[np.ndarray]) -> np.ndarray:
    """Where the picture changes its shape, the smaller ones get black bars, as in a player."""
    shapes = {pixels.shape for pixels in pictures}
    if len(shapes) > 1:
        spare = np.max(list(shapes), axis=0) - [pixels.shape for pixels in pictures]
        bars = np.stack([spare // 2, spare - spare // 2], axis=-1)
        pictures = [np.pad(pixels, widths) for pixels, widths in zip(pictures, bars, strict=True)]
    return np.stack(pictures)


def _scale(picture: Picture, geometry: Geometry, scaler: VideoReformatter) -> np.ndarray:
    """The picture as the viewer saw it, at the wanted size."""
    orientation = picture.orientation
    if isinstance(geometry.scale_to, int):
        shown = (Fraction(picture.size[0]), picture.size[1] * picture.pixel_aspect)
        height, width = (int(side * geometry.scale_to // min(shown)) for side in shown)
    else:
        height, width = geometry.scale_to[::-1] if orientation.quarter_turns % 2 else geometry.scale_to
    frame = picture.visible((height, width), scaler)
    if geometry.interpolation == "area":
        pixels = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1).to_ndarray()
    else:
        pixels = _resized(scaler.reformat(frame, format="rgb24", threads=1).to_ndarray(), height, width, geometry)
    pixels = orientation.turned(pixels)
    crop = geometry.crop or pixels.shape[:2]
    top, left = ((have - want) // 2 for have, want in zip(pixels.shape, crop, strict=False))
    return pixels[top : top + crop[0], left : left + crop[1]]


def _resized(pixels: np.ndarray, height: int, width: int, geometry: Geometry) -> np.ndarray:
    """The filter of the models' own processors. FFmpeg's is no faster, and moves X-CLIP's states by up to 0.7%."""
    import torch

    image = torch.from_numpy(pixels)[None].movedim(-1, 1)
    resized = torch.nn.functional.interpolate(image, (height, width), mode=geometry.interpolation, antialias=True)
    return resized[0].movedim(0, -1).numpy()
