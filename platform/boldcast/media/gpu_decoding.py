"""The GPU's video decoder, which is used only where it gives the pixels that the processor's does."""

import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from av.video.reformatter import VideoReformatter

from boldcast.media.display import Picture
from boldcast.media.probe import main_stream, open_media
from boldcast.media.timeline import may_jump

Pictures = Generator[Picture]

# Their standards fix every bit of a decoded frame. Those of MPEG-2 and MPEG-4 leave the rounding open.
EXACT_CODECS = ("h264", "hevc", "vp9")
INTERLACED = (2, 3, 4, 5)  # FFmpeg's orders of fields
SHORTEST_STRETCH = 10.0  # seconds; the processor has decoded a shorter one by the time that the GPU's decoder is open
CHECKED_FRAMES = 12  # enough to include frames that are predicted from others
SAMPLE_SIZE = (128, 128)


class DecodersDiffer(Exception):
    """The GPU's decoder cannot be shown to give the processor's pictures."""


def suits_gpu(path: Path, seconds: float) -> bool:
    """Return whether to try the GPU on a stretch of this length.

    A broadcast never suits it, since those often have damaged frames, which each decoder patches in its own way.
    """
    if seconds < SHORTEST_STRETCH:
        return False
    with open_media(path) as media:
        decoder = main_stream(media, "video").codec_context
        return decoder.name in EXACT_CODECS and decoder.field_order not in INTERLACED and not may_jump(media)


def checked(on_gpu: Pictures, on_cpu: Pictures) -> Pictures:
    """Yield the GPU's pictures in the processor's pixel format, or raise if the first of them are not the same."""
    with closing(on_gpu), closing(on_cpu):
        first: tuple | None = None
        converter = VideoReformatter()
        references = islice(on_cpu, CHECKED_FRAMES)
        for picture in on_gpu:
            reference = next(references, None)
            if first is None and reference:
                first, pixel_format = _layout(picture), reference.frame.format.name
            if _layout(picture) != first or picture.frame.is_corrupt:
                raise DecodersDiffer
            # The GPU interleaves the colour planes, and FFmpeg's scaler would round those differently.
            picture = replace(picture, frame=converter.reformat(picture.frame, format=pixel_format, threads=1))
            if reference and _contents(picture) != _contents(reference):
                raise DecodersDiffer
            yield picture
        if next(references, None):
            raise DecodersDiffer


def _layout(picture: Picture) -> tuple[str, int, int]:
    return picture.frame.format.name, picture.frame.height, picture.frame.width


def _contents(picture: Picture) -> tuple:
    """All that the scaled pixels depend on. The rows of a plane are padded with bytes of no meaning."""
    frame, planes = picture.frame, []
    for plane in frame.planes:
        rows = np.frombuffer(bytes(plane), np.uint8, plane.height * plane.line_size).reshape(plane.height, -1)
        planes.append(rows[:, : plane.width * math.ceil(frame.format.components[0].bits / 8)].tobytes())
    colours = frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
    # This shows the tags that PyAV does not give, such as where the colour samples lie.
    scaled = frame.reformat(*SAMPLE_SIZE, "rgb24", interpolation="AREA", threads=1).to_ndarray().tobytes()
    return picture.time, picture.pixel_aspect, picture.orientation, _layout(picture), colours, planes, scaled
