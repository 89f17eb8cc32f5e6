"""Opening a media file, and when its picture and sound start and end.

All times are seconds from the container's start, the one origin that picture and sound share.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from boldcast.errors import InputError
from boldcast.media.padding import shorten_by_padding
from boldcast.media.timeline import Timeline, find_pieces, may_jump, seems_steady, timeline_of

MediaKind = Literal["video", "audio"]

TAIL = 20.0  # how much of a file's end is read to find where its streams stop
SHORTFALL = 2.0  # a file whose streams all stop this long before its stated end has been cut off
RESTART = 1.0  # a keyframe this long before frames that came earlier begins another file
LEFT_OVER_BYTES = 2**16  # after a stream's last packet, in which another stream could have taken over
JOINING = "join the parts with FFmpeg's `concat` filter, or give each as a stimulus of its own"


class Span(NamedTuple):
    """A start and an end, in seconds."""

    start: float
    end: float


class Contents(NamedTuple):
    """When a file's picture and sound play, and how its timestamps must be moved."""

    spans: dict[MediaKind, Span]  # of each kind of stream that the file has
    timeline: Timeline


class CorruptMedia(InputError):
    """A media file cannot be decoded."""

    def __init__(self, path: Path | str, reason: str = "", remedy: str = "copy or encode it again") -> None:
        super().__init__(f"{path} cannot be decoded ({reason}); {remedy}" if reason else str(path))


@contextmanager
def open_media(path: Path, *, hwaccel: HWAccel | None = None, **options: str) -> Iterator[InputContainer]:
    """Open a file for decoding with these FFmpeg options. FFmpeg's errors within the block become `CorruptMedia`."""
    try:
        # FFmpeg gets the open file and no protocol, so a playlist cannot make it read other files or fetch addresses.
        with (
            path.absolute().open("rb", buffering=0) as file,
            av.open(file, "r", options=options | {"protocol_whitelist": "none"}, hwaccel=hwaccel) as media,
        ):
            yield media
    except (av.FFmpegError, OSError) as error:
        raise CorruptMedia(path, error.strerror or "unknown format") from None


def origin(media: InputContainer) -> float:
    """Return the container's start on its own clock, in seconds. It is subtracted from every timestamp."""
    return (media.start_time or 0) / av.time_base


def main_stream(media: InputContainer, kind: MediaKind) -> Any:
    """Return the stream of this kind that a player would pick, or None. Cover art is not video."""
    best = media.streams.best(kind)
    candidates = [] if best is None else [best, *(stream for stream in media.streams if stream.type == kind)]
    cover = av.stream.Disposition.attached_pic
    return next((stream for stream in candidates if not stream.disposition & cover), None)


def require_decoder(path: Path, stream: av.stream.Stream) -> None:
    """Refuse a stream for which FFmpeg has no decoder."""
    if stream.codec_context is None:
        raise CorruptMedia(path, f"FFmpeg has no decoder for its {stream.type}")


def probe(path: Path) -> dict[MediaKind, Span]:
    """Return the span of each kind of stream that the file has. It goes by packets, as headers often misstate it."""
    return examine(path).spans


def examine(path: Path) -> Contents:
    """Return the file's spans and timeline, without decoding. Only a format whose clock may jump is read in full."""
    with open_media(path) as media:
        if may_jump(media):
            return _scan(path, media)
        header = _Header.of(media)
    return Contents(_spans_by_tail(path, header), Timeline())


def find_timeline(path: Path) -> Timeline:
    """Return how the file's timestamps must be moved to make one running clock."""
    with open_media(path) as media:
        return _scan(path, media).timeline if may_jump(media) else Timeline()


def estimate_spans(path: Path) -> dict[MediaKind, Span] | None:
    """Estimate the spans from a small part of the file, or return None if that cannot tell or would save no time."""
    with open_media(path, probesize="32") as media:  # the least, so that no packet is decoded
        if any(name in media.format.name for name in ("matroska", "mp4", "avi", "wav")):
            stated = Span(0.0, (media.duration or 0) / av.time_base)
            return dict.fromkeys(_main_streams(media), stated) if stated.end else None
        if not may_jump(media):
            return None
    with open_media(path) as media:
        header, streams = _Header.of(media), list(_main_streams(media).values())
        if not (streams and seems_steady(media, streams[0])):
            return None
    return _spans_by_tail(path, header)


def _main_streams(media: InputContainer) -> dict[MediaKind, Any]:
    return {kind: stream for kind in get_args(MediaKind) if (stream := main_stream(media, kind)) is not None}


class _Header(NamedTuple):
    zero: float
    starts: dict[MediaKind, tuple[int, float]]  # each main stream's index and start
    stated_end: float
    states_its_length: bool  # other formats estimate it from the bit rate

    @staticmethod
    def of(media: InputContainer) -> _Header:
        zero = origin(media)
        starts = {
            kind: (stream.index, max(0.0, float((stream.start_time or 0) * stream.time_base) - zero))
            for kind, stream in _main_streams(media).items()
        }
        is_stated = any(name in media.format.name for name in ("matroska", "mp4"))
        return _Header(zero, starts, (media.duration or 0) / av.time_base, is_stated)


def _scan(path: Path, media: InputContainer) -> Contents:
    zero, starts, _, _ = _Header.of(media)
    mains = {index for index, _ in starts.values()}
    places: dict[int, tuple[int, int]] = {}  # of each stream's first and last packets
    sounds = media.streams.audio if media.format.name == "ogg" else ()
    vorbis = {stream.index for stream in sounds if stream.codec_context and stream.codec_context.name == "vorbis"}

    def main_packets() -> Iterator[av.Packet]:
        for packet in media.demux():
            index = packet.stream_index
            if packet.pos:
                places[index] = places.get(index, (packet.pos,))[0], packet.pos
            if index in vorbis:
                shorten_by_padding(packet)
            if index in mains:
                yield packet

    try:
        pieces = find_pieces(main_packets(), zero)
    except av.error.PatchWelcomeError:  # chained Ogg
        raise CorruptMedia(path, "it joins parts of different formats, or with pictures", JOINING) from None
    timeline = timeline_of(pieces)
    spans = {}
    for kind, (index, start) in starts.items():
        own = [piece for piece in pieces if piece.stream == index]
        if own:
            start = max(0.0, own[0].start + own[0].shift - zero) if timeline.shifts else start
            spans[kind] = Span(start, max(0.0, *(piece.end + piece.shift - zero for piece in own)))
        if index in places and _changes_stream(path, media, index, places):
            raise CorruptMedia(path, f"it joins parts that keep their {kind} in different streams", JOINING)
    return Contents(spans, timeline)


def _changes_stream(path: Path, media: InputContainer, index: int, places: dict[int, tuple[int, int]]) -> bool:
    """Whether another stream of this one's kind plays wholly before or after it. Only one of them would be read."""
    kind, (first, last) = media.streams[index].type, places[index]
    others = [place for other, place in places.items() if other != index and media.streams[other].type == kind]
    if any(stop < first or start > last for start, stop in others):
        return True
    if "mpeg" not in media.format.name or (media.size or 0) - last < LEFT_OVER_BYTES:
        return False
    # FFmpeg lists only the streams that it meets near the start of a file.
    known = {stream.id for stream in media.streams}
    with suppress(CorruptMedia), open_media(path, skip_initial_bytes=str(last)) as rest:
        return any(stream.type == kind and stream.id not in known for stream in rest.streams)
    return False


def _spans_by_tail(path: Path, header: _Header) -> dict[MediaKind, Span]:
    zero, starts, stated_end, states_its_length = header
    mains = [index for index, _ in starts.values()]
    ends = _stream_ends(path, mains, since=stated_end - TAIL)
    if any(index not in ends for index in mains):
        ends = _stream_ends(path, mains, since=0)
    last = max(ends.values(), default=0.0)
    if states_its_length and last + max(zero, 0) < stated_end - SHORTFALL:
        raise CorruptMedia(path, f"it stops at {last:.1f} s of {stated_end:.1f} s")
    return {kind: Span(start, ends[index]) for kind, (index, start) in starts.items() if index in ends}


def _stream_ends(path: Path, mains: Collection[int], since: float) -> dict[int, float]:
    ends: dict[int, float] = {}
    latest: dict[int, float] = {}  # start of a packet
    with open_media(path) as media:
        zero = origin(media)
        if since > 0:
            try:
                media.seek(int((zero + since) * av.time_base))
            except av.FFmpegError, OSError:
                return ends
        for packet in media.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and not packet.is_discard:
                if (index := packet.stream_index) in mains:
                    start = stamp * float(packet.time_base)
                    if packet.is_keyframe and start < latest.get(index, start) - RESTART:
                        raise CorruptMedia(path, "its timestamps restart, which its format does not allow", JOINING)
                    latest[index] = max(start, latest.get(index, start))
                end = float((stamp + (packet.duration or 0)) * packet.time_base) - zero
                ends[index] = max(end, ends.get(index, 0.0))
    return ends
