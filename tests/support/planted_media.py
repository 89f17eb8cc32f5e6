"""Media files whose frames carry their own number, and whose flashes and beeps fall at known times."""

from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np

from boldcast.media.writing import AudioTrack, VideoTrack, write_media

NTSC, FILM = Fraction(30000, 1001), Fraction(24000, 1001)
HEIGHT, WIDTH, BITS = 64, 192, 12
LENGTH = 70
EVENTS = (3.4, 67.5)  # a flash and a beep of 0.2 s at each
X264 = {"preset": "veryfast", "g": "100", "bf": "3"}


@dataclass(frozen=True)
class Recipe:
    name: str
    fps: Fraction = Fraction(25)
    codec: str = "libx264"
    options: dict = field(default_factory=lambda: X264)
    audio_codec: str = "aac"
    pixel_format: str = "yuv420p"
    first_frame: int = 0
    audio_start: float = 0.0
    variable_rate: bool = False
    rotation: int = 0
    surround: bool = False
    cut_at: float = 0.0

    @property
    def numbers(self):
        numbers = np.arange(self.first_frame, int((LENGTH + self.cut_at) * self.fps))
        return numbers[(numbers % 7 < 2) | (numbers % 50 < 20)] if self.variable_rate else numbers


RECIPES = [
    Recipe("ntsc.mkv", NTSC, audio_codec="libmp3lame"),
    Recipe("film.mp4", FILM),
    Recipe("open-gop.mp4", options=X264 | {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
    Recipe("cut.mp4", cut_at=5.0),
    Recipe("variable.mp4", variable_rate=True),
    Recipe("rotated.mp4", rotation=90),
    Recipe("mpeg4.avi", codec="mpeg4", options={"bf": "2", "g": "100", "qmax": "4"}, audio_codec="pcm_s16le"),
    Recipe("h264.avi", NTSC, audio_codec="pcm_s16le"),
    Recipe("h264.ts", NTSC),
    Recipe("mpeg2.ts", codec="mpeg2video", options={"bf": "2", "g": "15", "qmax": "4"}, audio_codec="mp2"),
    Recipe("vp9.webm", codec="libvpx-vp9", options={"deadline": "realtime", "cpu-used": "8"}, audio_codec="libopus"),
    Recipe("av1.mkv", codec="libsvtav1", options={"preset": "12"}),
    Recipe(
        "hevc10.mkv", FILM, "libx265", {"preset": "ultrafast", "x265-params": "log-level=none"}, "aac", "yuv420p10le"
    ),
    Recipe("late-picture.mkv", first_frame=18, audio_codec="flac"),
    Recipe("late-sound.mkv", audio_start=0.475, audio_codec="flac"),
    Recipe("surround.mkv", audio_codec="ac3", surround=True),
]


def numbered_frame(number, flash):
    pixels = np.full((HEIGHT, WIDTH, 3), 255 if flash else 0, np.uint8)
    pixels[:16] = np.repeat((number >> np.arange(BITS)) & 1, WIDTH // BITS)[:, None] * 255
    return pixels


def frame_numbers(pixels):
    return (pixels[:, 8, 8::16, 0] > 127) @ (1 << np.arange(BITS))


def during_event(times):
    return np.any([(times >= event) & (times < event + 0.2) for event in EVENTS], axis=0)


def write_planted(folder, recipe):
    frames = (
        (
            int(n),
            np.rot90(numbered_frame(n, during_event(float(n / recipe.fps) - recipe.cut_at)), -recipe.rotation // 90),
        )
        for n in recipe.numbers
    )
    size = (WIDTH, HEIGHT) if recipe.rotation else (HEIGHT, WIDTH)
    video = VideoTrack(frames, size, recipe.fps, recipe.codec, recipe.pixel_format, recipe.options, recipe.rotation)
    times = np.arange(recipe.audio_start, LENGTH + recipe.cut_at, 1 / 48000) - recipe.cut_at
    beeps = 0.5 * np.sin(2 * np.pi * 1000 * times) * during_event(times)
    channels = np.outer([0, 0, 1, 0, 0, 0] if recipe.surround else [1, 1], beeps)
    audio = AudioTrack(channels, 48000, recipe.audio_codec, "5.1" if recipe.surround else "stereo", recipe.audio_start)
    path = folder / recipe.name
    write_media(path, video, audio)
    return cut_without_encoding(path, recipe.cut_at) if recipe.cut_at else path


def cut_without_encoding(path, start):
    """As `ffmpeg -ss -c copy` does: packets since the last keyframe stay, with negative times."""
    cut = path.with_stem("copied")
    with av.open(path) as source, av.open(cut, "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        packets = [packet for packet in source.demux() if packet.dts is not None]
        keyframes = [p for p in packets if p.stream.type == "video" and p.is_keyframe and p.pts * p.time_base <= start]
        for packet in packets[packets.index(keyframes[-1]) :]:
            shift = round(start / packet.time_base)
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            packet.stream = streams[packet.stream.index]
            target.mux(packet)
    return cut
