"""Decoding pictures with PyAV, from any time in a file."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, dropwhile
from pathlib import Path

import av

from boldcast.media.frames import FrameRequest, Frames, Picture, select_frames
from boldcast.media.probe import CorruptMedia, main_stream, open_media, origin

# A seek can land late (open GOPs, MPEG-TS), so it is checked and tried again from further back.
SEEK_MARGINS = (0.0, 2.0, 12.0, 60.0, float("inf"))


def read_frames(path: Path, requests: Sequence[FrameRequest]) -> list[Frames]:
    start = min(request.times[0] for request in requests)
    for margin in SEEK_MARGINS:
        with closing(_pictures(path, start - margin)) as pictures:
            first = next(pictures, None)
            if first and (first.time <= start or start <= margin):
                return select_frames(chain([first], pictures), requests)
    raise CorruptMedia(path, "it holds no picture")


def _pictures(path: Path, since: float) -> Generator[Picture, None, None]:
    with open_media(path) as media:
        stream = main_stream(media, "video")
        stream.thread_count = 1  # shards are decoded side by side instead
        zero = origin(media)
        aspect = stream.sample_aspect_ratio or Fraction(1)
        # AVI stores no display times, and FFmpeg's guesses are wrong around B-frames. Frames leave the decoder in
        # display order, though, a fixed number of packets late.
        delay = _decoder_delay(path) if media.format.name == "avi" else None
        if since > 0:
            with suppress(av.FFmpegError):  # a file with no index is read from its start
                media.seek(int((zero + since) / stream.time_base), stream=stream)
        following = None
        for packet in dropwhile(lambda packet: not packet.is_keyframe, media.demux(stream)):
            for frame in packet.decode():
                stamp = frame.pts if delay is None else None if frame.dts is None else frame.dts - delay
                if stamp is None and (stamp := following) is None:
                    raise CorruptMedia(path, "its frames have no timestamps")
                following = stamp + frame.duration
                yield Picture(float(stamp * stream.time_base) - zero, frame, aspect)


def _decoder_delay(path: Path) -> int:
    with open_media(path) as media:
        stream = main_stream(media, "video")
        stream.thread_count = 1
        first = next(media.decode(stream), None)
        return first.dts - (stream.start_time or 0) if first and first.dts else 0
