"""A decoded frame as a player shows it: cropped, upright, in ordinary range, opaque and with square pixels."""

import math
import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av.filter
import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from boldcast.media.colour import needs_mapping, to_ordinary_range
from boldcast.media.cropping import Margins

MAPPED_SIDE = 360  # HDR is mapped at this size or twice the wanted one, since a 4K frame would take half a second


class Orientation(NamedTuple):
    """The tilt, the mirror and the turns of a display matrix, which are applied in this order."""

    tilt: int = 0  # degrees clockwise, within the picture's own borders
    upside_down: bool = False  # a mirror that swaps top and bottom
    quarter_turns: int = 0  # anticlockwise

    @staticmethod
    def of(frame: VideoFrame) -> Orientation | None:
        """Return the orientation that the frame or else its container states, or None if neither does."""
        # `frame.side_data` would tie the frame into a cycle, and so keep its pixels until a garbage collection.
        matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if matrix is None:
            return None
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if a * d == b * c:
            return Orientation()
        clockwise = round(math.degrees(math.atan2(b / math.hypot(b, d), a / math.hypot(a, c))))
        is_mirrored = a * d < b * c
        if clockwise % 90 == 0 or abs(clockwise) == 1:  # FFmpeg ignores one degree
            return Orientation(0, is_mirrored, round(-clockwise / 90) % 4)
        return Orientation(-clockwise if is_mirrored else clockwise, is_mirrored)

    def turned(self, pixels: np.ndarray) -> np.ndarray:
        """Apply the mirror and the quarter turns to (height, width, 3). They are cheapest after scaling."""
        return np.rot90(pixels[::-1] if self.upside_down else pixels, self.quarter_turns)


@dataclass(frozen=True)
class Picture:
    """A decoded frame, with the time at which it appears and how it is to be shown."""

    time: float
    frame: VideoFrame
    pixel_aspect: Fraction = Fraction(1)
    margins: Margins = Margins()  # noqa: RUF009
    orientation: Orientation = Orientation()  # noqa: RUF009

    @property
    def size(self) -> tuple[int, int]:
        """The height and width in stored pixels, without the margins."""
        top, bottom, left, right = self.margins
        return self.frame.height - top - bottom, self.frame.width - left - right

    def visible(self, wanted: tuple[int, int], scaler: VideoReformatter) -> VideoFrame:
        """Return the frame cropped, tilted, opaque and in ordinary range, ready to be scaled to the `wanted` size."""
        frame, tilt = self.frame, self.orientation.tilt
        opacity = opacity_of(frame)
        zoom = 1.0
        if needs_mapping(frame):
            height, width = self.size
            zoom = min(1, max(2 * wanted[0] / height, 2 * wanted[1] / width, MAPPED_SIDE / min(height, width)))
            height, width = round(frame.height * zoom), round(frame.width * zoom)
            levels = scaler.reformat(frame, width, height, "rgb48le", interpolation="AREA", threads=1).to_ndarray()
            pixels = to_ordinary_range(levels, frame.color_trc, frame.color_primaries)
        elif opacity is not None or tilt or any(self.margins):
            pixels = scaler.reformat(frame, format="rgb24", threads=1).to_ndarray()
        else:
            return frame
        if opacity is not None:  # on black, as in `ffplay`
            rows, columns = (np.arange(new) * old // new for new, old in zip(pixels.shape, opacity.shape, strict=False))
            pixels = np.rint(pixels * (opacity[rows][:, columns, None] / np.float32(255))).astype(np.uint8)
        top, bottom, left, right = (round(margin * zoom) for margin in self.margins)
        pixels = pixels[top : pixels.shape[0] - bottom, left : pixels.shape[1] - right]
        frame = VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
        return _tilted(frame, tilt) if tilt else frame


def opacity_of(frame: VideoFrame) -> np.ndarray | None:
    """Return the frame's opacity as (height, width) uint8, or None if nothing shows through."""
    if not (frame.format.has_palette or any(component.is_alpha for component in frame.format.components)):
        return None
    opacity = VideoReformatter().reformat(frame, format="rgba", threads=1).to_ndarray()[..., 3]
    return None if opacity.min() >= 254 else opacity  # deeper formats can round to 254


def _tilted(frame: VideoFrame, degrees: int) -> VideoFrame:
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)),
        graph.add("rotate", str(math.radians(degrees))),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    return graph.vpull()
