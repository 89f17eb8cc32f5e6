"""Opening a media file, and when its picture and sound start and end.

All times are seconds from the container's start, the one origin that picture and sound share.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av
from av.container import InputContainer

from boldcast.errors import InputError

MediaKind = Literal["video", "audio"]

TAIL = 20.0  # how much of a file's end is read to find where its streams stop
SHORTFALL = 2.0  # a file whose streams all stop this long before its stated end has been cut off


class Span(NamedTuple):
    start: float
    end: float


class CorruptMedia(InputError):
    def __init__(self, path: Path | str, reason: str = "") -> None:
        super().__init__(f"{path} cannot be decoded ({reason}); copy or encode it again" if reason else str(path))


@contextmanager
def open_media(path: Path, **options: str) -> Iterator[InputContainer]:
    try:
        # FFmpeg gets the open file and no protocol, so a playlist cannot make it read other files or fetch addresses.
        with (
            path.absolute().open("rb", buffering=0) as file,
            av.open(file, "r", options=options | {"protocol_whitelist": "none"}, metadata_errors="ignore") as media,
        ):
            yield media
    except (av.FFmpegError, OSError) as error:
        raise CorruptMedia(path, error.strerror or "unknown format") from None


def origin(media: InputContainer) -> float:
    return (media.start_time or 0) / av.time_base


def main_stream(media: InputContainer, kind: MediaKind) -> Any:
    """The stream that a player would pick, or None. Cover art is not video."""
    stream = media.streams.best(kind)
    return None if stream is None or stream.disposition & av.stream.Disposition.attached_pic else stream


def probe(path: Path) -> dict[MediaKind, Span]:
    """The span of each kind of stream that the file has, from its packets: headers often misstate it."""
    with open_media(path) as media:
        streams: dict[MediaKind, Any] = {"video": main_stream(media, "video"), "audio": main_stream(media, "audio")}
        zero = origin(media)
        starts = {
            kind: (stream.index, max(0.0, float((stream.start_time or 0) * stream.time_base) - zero))
            for kind, stream in streams.items()
            if stream is not None
        }
        stated_end = (media.duration or 0) / av.time_base
        # Other formats estimate their length from the bit rate.
        states_its_length = any(name in media.format.name for name in ("matroska", "mp4"))
    ends = _stream_ends(path, since=stated_end - TAIL)
    if any(index not in ends for index, _ in starts.values()):
        ends = _stream_ends(path, since=0)
    last = max(ends.values(), default=0.0)
    if states_its_length and last + max(zero, 0) < stated_end - SHORTFALL:
        raise CorruptMedia(path, f"it stops at {last:.1f} s of {stated_end:.1f} s")
    return {kind: Span(start, ends[index]) for kind, (index, start) in starts.items() if index in ends}


def _stream_ends(path: Path, since: float) -> dict[int, float]:
    ends: dict[int, float] = {}
    with open_media(path) as media:
        zero = origin(media)
        if since > 0:
            try:
                media.seek(int((zero + since) * av.time_base))
            except (av.FFmpegError, OSError):
                return ends
        for packet in media.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and not packet.is_discard:
                end = float((stamp + (packet.duration or 0)) * packet.time_base) - zero
                ends[packet.stream.index] = max(end, ends.get(packet.stream.index, 0.0))
    return ends
