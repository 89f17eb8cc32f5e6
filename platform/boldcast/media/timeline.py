"""One running clock for a file whose timestamps restart or jump, as those of joined MPEG-TS, VOB and Ogg files do.

The limits are those of the `ffmpeg` command. Streams that jump together are moved by the same amount, so picture and
sound stay together.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import dropwhile, islice, starmap
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

LONGEST_GAP = 10.0  # seconds; a longer one, in picture and sound alike, is a jump of the clock
LONGEST_OVERLAP = 0.1
GUESSED_FRAMES = 3.5  # MPEG-PS stamps only some frames, and the times between can be a few frames off
FOLLOWING_GAP = 1.0  # once one stream has jumped, a gap this long in the other is the same jump
KEYFRAME_SPACING = 2.0  # seconds between the keyframes that are listed for seeking
LEAD_IN_BYTES = 2**20  # a parser needs to have seen the end of the frame before a keyframe
SAMPLED_PLACES = 32


class Shift(NamedTuple):
    """From this packet on, a stream's times are moved by `seconds`."""

    stream: int
    position: int  # in bytes
    dts: int
    seconds: float


class Keyframe(NamedTuple):
    """A keyframe's time in seconds, and its position in the file in bytes."""

    time: float  # after its shift, and before the container's origin is subtracted
    position: int


class Timeline(NamedTuple):
    """The shifts that make a file's clock run on, and keyframes for seeking. It is empty for an ordinary file."""

    shifts: tuple[Shift, ...] = ()
    keyframes: tuple[Keyframe, ...] = ()

    @staticmethod
    def from_json(saved: Sequence[Any]) -> Timeline:
        """Rebuild a timeline from the nested lists that JSON makes of it."""
        shifts, keyframes = saved
        return Timeline(tuple(starmap(Shift, shifts)), tuple(starmap(Keyframe, keyframes)))

    def packets(
        self, media: InputContainer, stream: av.stream.Stream, since: float | None = None
    ) -> Iterator[av.Packet]:
        """Yield the stream's packets on the running clock, from the start or from a keyframe near `since`."""
        if self.shifts:
            return self._shifted(stream, self._from_keyframe(media, stream, since))
        if since is not None:
            assert stream.time_base
            with suppress(av.FFmpegError):  # a file with no index is read from its start
                media.seek(int(since / stream.time_base), stream=stream)
        return media.demux(stream)

    def decode(self, packet: av.Packet) -> list[Any]:
        """Return a packet's frames. Recordings stop in mid-packet, so a broken packet at a join is skipped."""
        try:
            return packet.decode()
        except av.FFmpegError:
            tick = float(packet.time_base)
            joins = [shift.dts * tick + shift.seconds for shift in self.shifts if shift.stream == packet.stream_index]
            if packet.dts is None or all(abs(packet.dts * tick - join) > FOLLOWING_GAP for join in joins[1:]):
                raise
            return []

    def _from_keyframe(
        self, media: InputContainer, stream: av.stream.Stream, since: float | None
    ) -> Iterator[av.Packet]:
        """FFmpeg cannot seek to a time that occurs twice, so this goes by the place in the file."""
        position = max((key.position for key in self.keyframes if since is not None and key.time <= since), default=0)
        if position:
            media.seek(max(0, position - LEAD_IN_BYTES), unsupported_byte_offset=True)
        return dropwhile(lambda packet: (packet.pos or 0) < position, media.demux(stream))

    def _shifted(self, stream: av.stream.Stream, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        assert stream.time_base
        ahead = [shift for shift in reversed(self.shifts) if shift.stream == stream.index]
        ticks = position = 0
        for packet in packets:
            position = packet.pos or position  # packets that share a page or a PES packet may have none of their own
            while ahead and (position, packet.dts == ahead[-1].dts) > (ahead[-1].position, False):
                ticks = round(ahead.pop().seconds / stream.time_base)
            packet.pts, packet.dts = (None if stamp is None else stamp + ticks for stamp in (packet.pts, packet.dts))
            yield packet


@dataclass
class Piece:
    """A stretch of one stream in which the timestamps run on. Times are in seconds, as the file states them."""

    stream: int
    position: int
    dts: int
    part: int  # shared by the pieces that play together
    last_position: int = 0
    decoded_until: float = -math.inf
    start: float = math.inf
    end: float = -math.inf
    keyframes: list[Keyframe] = field(default_factory=list)
    shift: float = 0.0


def may_jump(media: InputContainer) -> bool:
    """Return whether the file's format lets timestamps restart."""
    return bool(media.format.flags & av.format.Flags.ts_discont.value)


def find_pieces(packets: Iterable[av.Packet], origin: float) -> list[Piece]:
    """Cut the streams where their clocks jump, and shift each part to begin where the one before it ends."""
    pieces: list[Piece] = []
    current: dict[int, Piece] = {}
    for packet in packets:
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is None or packet.is_discard:
            continue
        tick, duration = float(packet.time_base), packet.duration or 0
        dts = stamp if packet.dts is None else packet.dts
        piece = current.get(packet.stream_index)
        position = packet.pos or (piece.last_position if piece else 0)
        if piece is None or (packet.dts is not None and _jumps(piece, dts * tick, duration * tick, current.values())):
            part = _part_for(piece, dts * tick, list(current.values()))
            piece = current[packet.stream_index] = Piece(packet.stream_index, position, dts, part)
            pieces.append(piece)
        piece.last_position = position
        if packet.dts is not None:
            piece.decoded_until = dts * tick
        piece.start = min(piece.start, stamp * tick)
        piece.end = max(piece.end, float((stamp + duration) * packet.time_base))
        is_video = packet.stream is not None and packet.stream.type == "video"
        is_entry = is_video and packet.is_keyframe and packet.pos and packet.pts is not None
        if is_entry and (not piece.keyframes or stamp * tick >= piece.keyframes[-1].time + KEYFRAME_SPACING):
            piece.keyframes.append(Keyframe(stamp * tick, position))
    _place(pieces, origin)
    return pieces


def _jumps(piece: Piece, time: float, duration: float, current: Iterable[Piece]) -> bool:
    if time < piece.decoded_until - max(LONGEST_OVERLAP, min(GUESSED_FRAMES * duration, FOLLOWING_GAP)):
        return True
    if time <= piece.end + FOLLOWING_GAP:
        return False
    others = [other for other in current if other is not piece]
    if any(other.part > piece.part and _is_near(other, time) for other in others):
        return True
    # A still picture over running sound, or silence under a running picture, is no jump.
    return time > max(other.end for other in (piece, *others) if other.part == piece.part) + LONGEST_GAP


def _part_for(previous: Piece | None, time: float, current: list[Piece]) -> int:
    """A stream joins the part that another has just begun, if their clocks agree."""
    latest = max(current, key=lambda piece: piece.part, default=None)
    if latest is None:
        return 0
    joins = previous is None or (previous.part < latest.part and _is_near(latest, time))
    return latest.part if joins else latest.part + 1


def _is_near(piece: Piece, time: float) -> bool:
    return abs(time - piece.decoded_until) < LONGEST_GAP


def _place(pieces: list[Piece], origin: float) -> None:
    parts: dict[int, list[Piece]] = {}
    for piece in pieces:
        parts.setdefault(piece.part, []).append(piece)
    if len(parts) < 2:
        return
    placed: dict[int, Piece] = {}
    for part in parts.values():
        starts = {piece.stream: piece.start for piece in part}
        first, position = min(starts.values()), min(piece.position for piece in part)
        # The part waits for each stream that it continues, and for each that has stopped. One that runs on is not held.
        shift = max(
            (
                before.end + before.shift - starts.get(stream, first)
                for stream, before in placed.items()
                if stream in starts or before.last_position <= position
            ),
            default=min(0.0, origin - first),
        )
        running = [other for other in placed.values() if other.stream not in starts and other.last_position > position]
        if running and abs(shift - running[0].shift) < FOLLOWING_GAP:
            shift = running[0].shift  # a stutter in one stream must not part it from the other
        for piece in part:
            piece.shift = shift
            placed[piece.stream] = piece


def timeline_of(pieces: list[Piece]) -> Timeline:
    """Return the timeline of the pieces that `find_pieces` gave."""
    if not any(piece.shift for piece in pieces):
        return Timeline()
    return Timeline(
        tuple(Shift(piece.stream, piece.position, piece.dts, piece.shift) for piece in pieces),
        tuple(Keyframe(time + piece.shift, position) for piece in pieces for time, position in piece.keyframes),
    )


def seems_steady(media: InputContainer, stream: av.stream.Stream) -> bool:
    """Return whether the clock rises evenly over a few places in the file. It can miss a jump."""
    times = []
    for place in range(SAMPLED_PLACES):
        try:
            media.seek((media.size or 0) * place // SAMPLED_PLACES, unsupported_byte_offset=True)
            stamped = (packet for packet in media.demux(stream) if packet.dts is not None)
            times += [float((packet.dts or 0) * packet.time_base) for packet in islice(stamped, 1)]
        except av.FFmpegError:
            return False
    steps = np.diff(times)
    return len(steps) > 0 and bool(steps.min() >= 0 and steps.max() < 4 * np.median(steps) + LONGEST_GAP)
