"""The margins that a container tells a player to hide: Matroska's pixel crop and MP4's clean aperture.

FFmpeg reads them and leaves them to the player, but PyAV does not pass them on, so they are read from the header here.
A crop that the codec states is applied by the decoder.
"""

import struct
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av

Extent = tuple[int, int]  # the first byte of an element's content, and the byte after its last
Children = Callable[[BinaryIO, Extent], Iterator[tuple[int | bytes, Extent]]]

SEGMENT, TRACKS, TRACK_ENTRY, VIDEO = 0x18538067, 0x1654AE6B, 0xAE, 0xE0
PIXEL_CROP = (0x54BB, 0x54AA, 0x54CC, 0x54DD)  # top, bottom, left, right
SAMPLE_ENTRY_BYTES = 78  # of a picture's description in MP4, before its boxes


class Margins(NamedTuple):
    """The number of pixels that are hidden on each side of a picture."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


def hidden_margins(path: Path, stream: av.VideoStream) -> Margins:
    """Return the margins that the container states. Like FFmpeg, this ignores margins that leave no picture."""
    container = stream.container
    whole = (0, path.stat().st_size)
    with path.open("rb") as file:
        if "matroska" in container.format.name:
            margins = _pixel_crop(file, whole, container.streams.video.index(stream))
        elif "mp4" in container.format.name:
            margins = _clean_aperture(file, whole, stream)
        else:
            return Margins()
    coded = stream.codec_context
    leaves_picture = margins.top + margins.bottom < coded.height and margins.left + margins.right < coded.width
    return margins if leaves_picture and min(margins) >= 0 else Margins()


def _pixel_crop(file: BinaryIO, whole: Extent, number: int) -> Margins:
    for tracks in islice(_find(file, _elements, whole, SEGMENT, TRACKS), 1):
        for video in islice(_find(file, _elements, tracks, TRACK_ENTRY, VIDEO), number, number + 1):
            sides = dict(_elements(file, video))
            return Margins(*(int.from_bytes(_read(file, sides.get(side, (0, 0)), 8)) for side in PIXEL_CROP))
    return Margins()


def _clean_aperture(file: BinaryIO, whole: Extent, stream: av.VideoStream) -> Margins:
    for movie in islice(_find(file, _boxes, whole, b"moov"), 1):
        for track in _find(file, _boxes, movie, b"trak"):
            header = _read(file, next(_find(file, _boxes, track, b"tkhd"), (0, 0)), 24)
            if int.from_bytes(header[20:24] if header.startswith(b"\1") else header[12:16]) != stream.id:
                continue
            for start, stop in _find(file, _boxes, track, b"mdia", b"minf", b"stbl", b"stsd"):
                for _, (first, last) in islice(_boxes(file, (start + 8, stop)), 1):
                    for aperture in _find(file, _boxes, (first + SAMPLE_ENTRY_BYTES, last), b"clap"):
                        coded = stream.codec_context
                        return _margins_around(_read(file, aperture, 32), coded.height, coded.width)
    return Margins()


def _margins_around(aperture: bytes, height: int, width: int) -> Margins:
    """An aperture is four fractions: its width and height, and how far its centre is from the picture's."""
    numbers = struct.unpack(">8i", aperture.ljust(32, b"\0"))
    if not all(numbers[1::2]):
        return Margins()
    shown_width, shown_height, across, down = map(Fraction, numbers[::2], numbers[1::2], strict=True)
    top, left = int((height - shown_height) / 2 + down), int((width - shown_width) / 2 + across)
    return Margins(top, height - top - int(shown_height), left, width - left - int(shown_width))


def _find(file: BinaryIO, children: Children, within: Extent, *names: int | bytes) -> Iterator[Extent]:
    """The elements at the end of this path of names."""
    for name, extent in children(file, within):
        if name == names[0]:
            yield from _find(file, children, extent, *names[1:]) if names[1:] else [extent]


def _elements(file: BinaryIO, within: Extent) -> Iterator[tuple[int | bytes, Extent]]:
    """Matroska: a name and a size, each of as many bytes as its first has leading zeros, plus one."""
    at, stop = within
    while at < stop:
        head = _read(file, (at, stop), 18).ljust(18, b"\0")
        name_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[name_bytes].bit_length()
        if name_bytes > 4 or size_bytes > 8:
            return
        unknown = 2 ** (7 * size_bytes) - 1  # the size of a live recording
        size = int.from_bytes(head[name_bytes : name_bytes + size_bytes]) & unknown
        start = at + name_bytes + size_bytes
        at = stop if size == unknown else min(start + size, stop)
        yield int.from_bytes(head[:name_bytes]), (start, at)


def _boxes(file: BinaryIO, within: Extent) -> Iterator[tuple[int | bytes, Extent]]:
    """MP4: a size and a name. A size of 1 is followed by the real one, and 0 means all that is left."""
    at, stop = within
    while at + 8 <= stop:
        size, name, long_size = struct.unpack(">I4sQ", _read(file, (at, stop), 16).ljust(16, b"\0"))
        start, size = (at + 16, long_size) if size == 1 else (at + 8, size or stop - at)
        at = min(max(at + size, start), stop)
        yield name, (start, at)


def _read(file: BinaryIO, extent: Extent, most: int) -> bytes:
    file.seek(extent[0])
    return file.read(max(0, min(extent[1] - extent[0], most)))
