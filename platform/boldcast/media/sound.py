"""Decoding sound to mono on the container's clock.

Sound is read forward from the start and never sought: container stamps are coarser than a sample, so a seek would
shift the waveform.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import av.filter
import numpy as np
from av.container import InputContainer

from boldcast.media.padding import keep_padding
from boldcast.media.polarity import find_inversions, restore_polarity
from boldcast.media.probe import CorruptMedia, find_timeline, main_stream, open_media, origin, require_decoder
from boldcast.media.repairs import Repairs
from boldcast.media.timeline import Timeline, may_jump

STAMP_JITTER = 0.03  # a larger jump in the stamps is a real gap, and is filled with silence
MP3_TAGS = (b"ID3", b"TAG")  # joined MP3 files have them in the middle, where they pass for sound


@dataclass(frozen=True)
class SoundRequest:
    """A request for the mono sound between two times, in seconds."""

    start: float
    end: float
    rate_hz: int | None  # None keeps the file's rate


@dataclass(frozen=True, eq=False)
class Sound:
    """A stretch of mono sound, with `samples` of shape (samples,)."""

    first_sample: int  # counted from the container's start
    rate_hz: int
    samples: np.ndarray  # float32; zero where the file has no sound

    def index(self, times: np.ndarray | float) -> np.ndarray:
        """Return the index in `samples` of each of these stimulus times."""
        return np.rint(np.multiply(times, self.rate_hz)).astype(int) - self.first_sample

    def cut(self, start: float, length: float) -> np.ndarray:
        """Return `length` seconds of samples from the stimulus time `start`, with zeros past the end."""
        first, count = int(self.index(start)), round(length * self.rate_hz)
        found = self.samples[first : first + count]
        return np.pad(found, (0, count - len(found)))


def sound_repairs(path: Path, timeline: Timeline) -> Repairs:
    """Return the repairs that a file's sound needs. Several channels are decoded in full, as any part may cancel."""
    with open_media(path) as media:
        stream = main_stream(media, "audio")
        require_decoder(path, stream)
        # A broadcast or a joined file can go from mono to stereo.
        if stream.codec_context.layout.nb_channels == 1 and not may_jump(media):
            return Repairs(timeline)

        def undamaged() -> Iterator[av.AudioFrame]:
            with suppress(av.FFmpegError):  # `read_sound` reports the damage, if it lies in what is wanted
                yield from _decoded(media, timeline)

        return Repairs(timeline, find_inversions(undamaged()))


def read_sound(
    path: Path, rounds: Sequence[Sequence[SoundRequest]], repairs: Repairs | None = None
) -> Iterator[list[Sound]]:
    """Yield the sounds for each round of requests from one pass, holding only what later rounds need.

    `repairs` are found first, unless they are given.
    """
    repairs = repairs or sound_repairs(path, find_timeline(path))
    with open_media(path) as media:
        stream = main_stream(media, "audio")
        buffers = {
            rate: _Buffer(rate or stream.codec_context.rate, origin(media))
            for rate in {request.rate_hz for requests in rounds for request in requests}
        }
        starts = [min(request.start for request in requests) for requests in rounds]
        frames = _decoded(media, repairs.timeline)
        if repairs.inversions:
            frames = restore_polarity(frames, repairs.inversions)
        for requests, needed_from in zip(rounds, np.minimum.accumulate(starts[::-1])[::-1], strict=True):
            while not all(buffers[request.rate_hz].reaches(request.end) for request in requests):
                frame = next(frames, None)
                for buffer in buffers.values():
                    buffer.append(frame)
                    buffer.forget_before(needed_from)
            sounds = [buffers[request.rate_hz].read(request.start, request.end) for request in requests]
            if not all(np.isfinite(sound.samples).all() for sound in sounds):
                raise CorruptMedia(path, "its sound holds values that are not numbers")
            yield sounds


def _decoded(media: InputContainer, timeline: Timeline) -> Iterator[av.AudioFrame]:
    is_mp3, is_mp4 = media.format.name == "mp3", "mp4" in media.format.name
    for packet in timeline.packets(media, main_stream(media, "audio")):
        if is_mp4:
            keep_padding(packet)
        if not (is_mp3 and bytes(packet).startswith(MP3_TAGS)):
            yield from timeline.decode(packet)


class _Buffer:
    """The recent stretch of a stream at one sampling rate."""

    def __init__(self, rate_hz: int, zero: float) -> None:
        self.rate_hz = rate_hz
        self.zero = zero
        self.chunks: deque[tuple[int, np.ndarray]] = deque()
        self.next_sample = 0
        self.ended = False
        self.graph: av.filter.Graph | None = None
        self.layout: tuple | None = None

    def reaches(self, time: float) -> bool:
        return self.ended or self.next_sample > time * self.rate_hz

    def append(self, frame: av.AudioFrame | None) -> None:
        """Add the next frame, or None at the end of the stream."""
        layout = (frame.format.name, frame.layout.name, frame.rate) if frame else None
        if layout != self.layout:  # broadcasts switch between stereo and surround
            self._resample(None)
            self.layout = layout
            self.graph = self._mixdown(frame) if frame else None
        self.ended = frame is None
        self._resample(frame)

    def _mixdown(self, frame: av.AudioFrame) -> av.filter.Graph:
        if frame.time is not None:
            self.next_sample = round((frame.time - self.zero) * self.rate_hz)
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add_abuffer(
                format=frame.format, sample_rate=frame.rate, layout=frame.layout, time_base=frame.time_base
            ),
            # rematrix_maxval makes the channel weights sum to one, so that stereo gives the mean of its sides.
            graph.add("aresample", f"{self.rate_hz}:min_comp=0.001:min_hard_comp={STAMP_JITTER}:rematrix_maxval=1"),
            graph.add("aformat", "sample_fmts=flt:channel_layouts=mono"),
            graph.add("abuffersink"),
        ).configure()
        return graph

    def _resample(self, frame: av.AudioFrame | None) -> None:
        if self.graph is None:
            return
        self.graph.push(frame)
        while True:
            try:
                samples = self.graph.pull().to_ndarray()[0]
            except av.BlockingIOError, av.EOFError:
                return
            self.chunks.append((self.next_sample, samples))
            self.next_sample += len(samples)

    def forget_before(self, time: float) -> None:
        while len(self.chunks) > 1 and self.chunks[1][0] < time * self.rate_hz - 1:
            self.chunks.popleft()

    def read(self, start: float, end: float) -> Sound:
        first, stop = round(start * self.rate_hz), round(end * self.rate_hz)
        samples = np.zeros(stop - first, np.float32)
        for position, chunk in self.chunks:
            low, high = max(position, first), min(position + len(chunk), stop)
            if low < high:
                samples[low - first : high - first] = chunk[low - position : high - position]
        return Sound(first, self.rate_hz, samples)
