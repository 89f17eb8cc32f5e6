"""What a file's pictures need, judged from a few of its keyframes. The reader itself goes by each frame."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from boldcast.media.colour import needs_mapping
from boldcast.media.cropping import hidden_margins
from boldcast.media.display import Orientation, opacity_of
from boldcast.media.probe import TAIL, main_stream, open_media, origin, require_decoder
from boldcast.media.repairs import Repairs
from boldcast.media.timeline import Timeline, may_jump

MOST_SAMPLES = 9  # from the start of a file to its end
SAMPLE_SPACING = 1.0  # seconds


class Sample(NamedTuple):
    """One decoded keyframe."""

    frame: av.VideoFrame
    turns_itself: bool  # its orientation is stated by the codec, not by the container


def picture_repairs(path: Path, timeline: Timeline, end: float) -> Repairs:
    """Return the repairs that a file's picture needs. `end` is when the picture ends, in seconds."""
    found = set()
    with open_media(path) as media:
        stream = main_stream(media, "video")
        require_decoder(path, stream)
        margins, aspect = hidden_margins(path, stream), stream.sample_aspect_ratio or 1
        for frame, turns_itself in sampled_keyframes(media, timeline, end):
            decoder, orientation = stream.codec_context, Orientation.of(frame) or Orientation()
            applies = {
                "mirror": orientation.upside_down,
                "tilt": orientation.tilt,
                "codec's orientation": turns_itself,
                "colour": needs_mapping(frame),
                # Unless it is told otherwise, the decoder keeps a left margin that would misalign its rows.
                "crop": any(margins) or frame.width > decoder.width,
                "transparency": opacity_of(frame) is not None,
                "pixel shape": may_jump(media) and (decoder.sample_aspect_ratio or 1) != aspect,
            }
            found |= {name for name, is_needed in applies.items() if is_needed}
    return Repairs(timeline, display=tuple(sorted(found)))


def sampled_keyframes(media: InputContainer, timeline: Timeline, end: float) -> Iterator[Sample]:
    """Yield keyframes from the start of a file to its end. Each is decoded once, so a short clip costs one frame."""
    stream, seen = main_stream(media, "video"), set()
    stream.codec_context.thread_count = 1
    for time in np.linspace(0, end, min(MOST_SAMPLES, 2 + int(end / SAMPLE_SPACING))).tolist():
        with suppress(av.FFmpegError):  # the reader reports the damage, if it lies in what is wanted
            # In MPEG-TS a seek finds the next keyframe and not the one before, so the last is looked for.
            wants_last = time == end and may_jump(media)
            since = max(0, time - TAIL) if wants_last else time
            packets = timeline.packets(media, stream, origin(media) + since if time else None)
            keyframes = (packet for packet in packets if packet.is_keyframe)
            packet = next(iter(deque(keyframes, 1) if wants_last else keyframes), None)
            if packet is None or packet.pts in seen:
                continue
            seen.add(packet.pts)
            stream.codec_context.flush_buffers()
            # A keyframe from before a cut gives no frame itself.
            needed = chain([packet], packets if packet.is_discard else [None])
            for frame in islice(chain.from_iterable(map(stream.decode, needed)), 1):
                is_turned = (Orientation.of(frame) or Orientation()) != Orientation()
                yield Sample(frame, is_turned and _has_own_matrix(stream, packet))


def _has_own_matrix(stream: av.VideoStream, keyframe: av.Packet) -> bool:
    """Return whether the codec states a display matrix, by using a decoder that knows nothing of the container."""
    if stream.codec_context.name not in ("h264", "hevc"):
        return False
    decoder = av.CodecContext.create(stream.codec_context.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.extradata, decoder.thread_count = stream.codec_context.extradata, 1
    return any(map(Orientation.of, decoder.decode(av.Packet(bytes(keyframe))) + decoder.decode(None)))
