"""Decoding pictures with PyAV, from any time in a file."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path

import av
import numpy as np
from av.codec.context import Flags
from av.codec.hwaccel import HWAccel

from boldcast.media.cropping import hidden_margins
from boldcast.media.display import Orientation, Picture
from boldcast.media.frames import STAMP_ROUNDING, FrameRequest, Frames, select_frames
from boldcast.media.gpu_decoding import DecodersDiffer, Pictures, checked, suits_gpu
from boldcast.media.probe import CorruptMedia, find_timeline, main_stream, open_media, origin
from boldcast.media.repairs import Repairs
from boldcast.media.timeline import Timeline, may_jump

# A seek can land late (open GOPs, MPEG-TS), so it is checked and tried again from further back.
SEEK_MARGINS = (0.0, 2.0, 12.0, 60.0, float("inf"))
REORDER_DEPTH = 18  # packets; H.264 shows no frame further than 16 from where it is stored
PROGRESSIVE = 1  # FFmpeg's AV_FIELD_PROGRESSIVE


def read_frames(
    path: Path, requests: Sequence[FrameRequest], repairs: Repairs | None = None, gpu: int | None = None
) -> list[Frames]:
    """Return the frames for each request, from one pass. The timeline is found first, unless `repairs` hold it.

    `gpu` is the index of a CUDA device whose video decoder may be used. The frames are the same with it and without.
    """
    timeline = repairs.timeline if repairs else find_timeline(path)
    times = np.unique(np.concatenate([request.times for request in requests]))
    wanted = None if any(request.every_frame for request in requests) else times
    decode = partial(_pictures, path, timeline, wanted)
    if gpu is not None and suits_gpu(path, times[-1] - times[0]):
        # PyAV raises several types for a driver or a stream that it cannot use. The processor has the last word.
        with suppress(DecodersDiffer, CorruptMedia, av.FFmpegError, RuntimeError, ValueError):
            hwaccel = HWAccel("cuda", str(gpu), allow_software_fallback=False)
            return _select(path, lambda since: checked(decode(since, hwaccel), decode(since)), requests)
    return _select(path, decode, requests)


def _select(path: Path, pictures_since: Callable[[float], Pictures], requests: Sequence[FrameRequest]) -> list[Frames]:
    start = min(request.times[0] for request in requests)
    for margin in SEEK_MARGINS:
        with closing(pictures_since(start - margin)) as pictures:
            first = next(pictures, None)
            if first and (first.time <= start or start <= margin):
                return select_frames(chain([first], pictures), requests)
    raise CorruptMedia(path, "it holds no picture")


def _pictures(
    path: Path, timeline: Timeline, wanted: np.ndarray | None, since: float, hwaccel: HWAccel | None = None
) -> Pictures:
    """Pictures from a keyframe near `since`. Those that are not on screen at a `wanted` time may be left out."""
    with open_media(path, hwaccel=hwaccel) as media:
        stream = main_stream(media, "video")
        stream.codec_context.thread_count = 1  # shards are decoded side by side instead
        stream.codec_context.flags |= Flags.unaligned  # or the codec's own crop is left undone on the left
        zero = origin(media)
        aspect = stream.sample_aspect_ratio or Fraction(1)
        margins = hidden_margins(path, stream)
        # In a broadcast or on a DVD the pixels' shape can change. Only the decoder has it, some frames in advance.
        follows_decoder = may_jump(media)
        aspects: dict[int | None, Fraction] = {}
        # AVI stores no display times, and FFmpeg's guesses are wrong around B-frames. Frames leave the decoder in
        # display order, though, a fixed number of packets late.
        delay = _decoder_delay(path) if media.format.name == "avi" else None
        following, orientation = None, Orientation()
        packets = timeline.packets(media, stream, zero + since if since > 0 else None)
        # Theora repeats a frame with an empty packet, which a decoder would refuse. The last packet has no time.
        packets = (packet for packet in packets if packet.size or packet.pts is None)
        packets = dropwhile(lambda packet: not packet.is_keyframe, packets)
        if wanted is not None and delay is None and stream.codec_context.name == "h264" and _is_progressive(stream):
            stamps = np.maximum((wanted + zero + STAMP_ROUNDING) / float(stream.time_base), stream.start_time or 0)
            packets = _skipping_unwanted(packets, stream.codec_context, stamps)
        for packet in packets:
            frames = timeline.decode(packet)
            if follows_decoder:
                aspects[packet.pts] = stream.codec_context.sample_aspect_ratio or Fraction(1)
            for frame in frames:
                aspect = aspects.pop(frame.pts, aspect)
                # H.264 states its own orientation once, for all the frames up to the next keyframe.
                orientation = Orientation.of(frame) or (Orientation() if frame.key_frame else orientation)
                stamp = frame.pts if delay is None else None if frame.dts is None else frame.dts - delay
                if stamp is None and (stamp := following) is None:
                    raise CorruptMedia(path, "its frames have no timestamps")
                following = stamp + frame.duration
                yield Picture(float(stamp * stream.time_base) - zero, frame, aspect, margins, orientation)


def _is_progressive(stream: av.VideoStream) -> bool:
    """An interlaced frame can be two packets, of which neither may be skipped alone."""
    return stream.codec_context.field_order == PROGRESSIVE


def _skipping_unwanted(
    packets: Iterator[av.Packet], decoder: av.VideoCodecContext, wanted_stamps: np.ndarray
) -> Iterator[av.Packet]:
    """Tell the decoder to skip each frame that no other depends on, and that is on screen at no wanted time."""
    ahead = deque(islice(packets, REORDER_DEPTH))
    stamps = deque((packet.pts for packet in ahead), maxlen=2 * REORDER_DEPTH)
    while ahead:
        packet = ahead.popleft()
        is_wanted = True
        if packet.pts is not None and None not in stamps:
            until = min((stamp for stamp in stamps if stamp is not None and stamp > packet.pts), default=np.inf)
            is_wanted = bool(wanted_stamps.searchsorted(packet.pts - 0.5) < wanted_stamps.searchsorted(until + 0.5))
        decoder.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        yield packet
        for later in islice(packets, 1):
            ahead.append(later)
            stamps.append(later.pts)


def _decoder_delay(path: Path) -> int:
    with open_media(path) as media:
        stream = main_stream(media, "video")
        stream.codec_context.thread_count = 1
        first = next(media.decode(stream), None)
        return first.dts - (stream.start_time or 0) if first and first.dts else 0
