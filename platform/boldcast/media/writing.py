"""Encoding pictures and sound into a file, for simulated studies."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer


@dataclass(frozen=True)
class VideoTrack:
    """Pictures to be written, and how to encode them."""

    frames: Iterable[tuple[int, np.ndarray]]  # each frame's number on the `fps` grid, and its RGB pixels
    size: tuple[int, int]  # height, width
    fps: Fraction
    codec: str = "libx264"
    pixel_format: str = "yuv420p"
    options: dict[str, str] = field(default_factory=lambda: {"preset": "ultrafast"})
    rotation_degrees: int = 0


@dataclass(frozen=True)
class AudioTrack:
    """Sound to be written, and how to encode it."""

    samples: np.ndarray  # (channels, samples)
    rate_hz: int
    codec: str = "aac"
    layout: str = "mono"
    start: float = 0.0


def write_media(path: Path, video: VideoTrack | None = None, audio: AudioTrack | None = None) -> None:
    """Write the tracks into one file, in the format that its suffix names."""
    with av.open(str(path), "w") as media:
        packets = [*(_encode_video(media, video) if video else []), *(_encode_audio(media, audio) if audio else [])]
        media.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * (packet.time_base or 1)))


def _encode_video(media: OutputContainer, track: VideoTrack) -> list[av.Packet]:
    stream = media.add_stream(track.codec, track.fps, track.options)
    assert isinstance(stream, av.VideoStream)
    stream.codec_context.height, stream.codec_context.width = track.size
    stream.codec_context.pix_fmt = track.pixel_format
    if track.rotation_degrees:
        stream.set_display_rotation(track.rotation_degrees)
    packets = []
    for number, pixels in track.frames:
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = number, 1 / track.fps
        packets += stream.codec_context.encode(frame)
    return _assign(packets + stream.codec_context.encode(None), stream)


def _encode_audio(media: OutputContainer, track: AudioTrack) -> list[av.Packet]:
    stream = media.add_stream(track.codec, track.rate_hz, layout=track.layout)
    assert isinstance(stream, av.AudioStream)
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(track.samples, np.float32), "fltp", track.layout)
    frame.rate, frame.time_base = track.rate_hz, Fraction(1, track.rate_hz)
    frame.pts = round(track.start * track.rate_hz)
    return _assign(stream.codec_context.encode(frame) + stream.codec_context.encode(None), stream)


def _assign(packets: list[av.Packet], stream: av.stream.Stream) -> list[av.Packet]:
    for packet in packets:
        packet.stream = stream
    return packets
