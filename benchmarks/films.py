"""Synthetic stimuli in the format of the Algonauts films: 720 × 480 H.264 at 29.97 fps, with 44.1 kHz stereo."""

import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from scipy.ndimage import gaussian_filter

from boldcast.media.writing import AudioTrack, VideoTrack, write_media

FPS = Fraction(30000, 1001)
RATE_HZ = 44_100
HEIGHT, WIDTH = 480, 720
REEL_FRAMES = 600
TR = 1.49


def sound(seconds: float) -> np.ndarray:
    """Stereo noise that swells at the rate of syllables."""
    times = np.arange(round(seconds * RATE_HZ), dtype=np.float32) / RATE_HZ
    noise = np.random.default_rng(0).standard_normal(len(times), np.float32)
    return np.tile(0.1 * noise * np.sin(7 * times) ** 2 + 0.1 * np.sin(900 * times), (2, 1))


def write_sound(path: Path, seconds: float) -> Path:
    write_media(path, audio=AudioTrack(sound(seconds), RATE_HZ, "pcm_s16le", "stereo"))
    return path


def write_film(path: Path, seconds: float) -> Path:
    """A 20 s reel of panning textures with cuts, repeated without encoding it again."""
    random = np.random.default_rng(0)
    noise = random.normal(size=(HEIGHT + 200, WIDTH + 400, 3))
    texture = sum(gaussian_filter(noise, (blur, blur, 0)) * blur for blur in (1, 4, 16))
    scene = (128 + 110 * texture).clip(0, 255).astype(np.uint8)
    frames = (
        (n, np.roll(scene, 300 * (n // 150), 1)[n % 150 :, 2 * (n % 150) :][:HEIGHT, :WIDTH])
        for n in range(REEL_FRAMES)
    )
    length = REEL_FRAMES / FPS
    with tempfile.TemporaryDirectory() as folder:
        video = VideoTrack(frames, (HEIGHT, WIDTH), FPS, options={"preset": "fast", "b": "5000k"})
        write_media(
            reel := Path(folder, "reel.mp4"), video, AudioTrack(sound(float(length)), RATE_HZ, "flac", "stereo")
        )
        with av.open(reel) as source, av.open(path, "w") as film:
            streams = [film.add_stream_from_template(stream) for stream in source.streams]
            for repeat in range(max(1, round(seconds / length))):
                with av.open(reel) as source:
                    for packet in filter(lambda packet: packet.size, source.demux()):
                        shift = round(repeat * length / packet.time_base)
                        packet.dts += shift
                        packet.pts, packet.stream = packet.pts + shift, streams[packet.stream.index]
                        film.mux(packet)
    return path


def job_for(folder: Path, features: dict, **tracks: Path) -> dict:
    (folder / "stimuli.tsv").write_text(
        "\t".join(["stimulus", *tracks]) + "\n" + "\t".join(["s", *map(str, tracks.values())])
    )
    return {
        "study": {"root": str(folder)},
        "features": {name: {"step": TR} | given for name, given in features.items()},
    }
