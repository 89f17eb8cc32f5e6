"""A small simulated study: real media files, and BOLD made from the properties that were planted in them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.media.writing import AudioTrack, VideoTrack, write_media
from boldcast.store.files import read_json, write_json, write_text
from boldcast.store.keys import key_of
from boldcast.study.haemodynamics import haemodynamic_response

VERSION = 1
TR = 2.0
LEAD_IN = 4.0  # scanning starts this long before each stimulus
FPS = 10  # also the rate of the planted properties
AUDIO_HZ = 16_000
PULSE_HZ = 50
HEIGHT, WIDTH = 120, 160
SUBJECTS = ("01", "02")
TARGETS_PER_REGION = 16
COLOURS = ((1.0, 0.25, 0.2), (0.2, 0.9, 0.3), (0.25, 0.4, 1.0))
SENTENCES = {
    "animals": "the {dog cat horse rabbit} {chased watched followed} a {bird mouse sheep fox}",
    "food": "we {baked ate cooked} some {bread soup rice apples} with {butter cheese honey}",
    "travel": "a {train ship bus} {left reached passed} the {harbour station city bridge}",
    "music": "she {played sang heard} a {song melody waltz} on the {piano violin radio}",
}


@dataclass(frozen=True)
class Scene:
    """A few seconds of a stimulus during which the planted properties stay the same."""

    start: float
    end: float
    brightness: float
    colour: int
    discs: int
    loudness: float
    pitch_hz: float
    topic: int
    word_length: float


def simulate_study(root: Path, films: int = 4, stories: int = 6, duration: float = 90.0, seed: int = 0) -> None:
    """Write the study under `root`, unless it is already there. Stories have sound and words but no picture."""
    recipe = key_of(VERSION, films, stories, duration, seed)
    marker = root / "simulated.json"
    if marker.exists() and read_json(marker) == recipe:
        return
    if not marker.exists() and any(root.glob("*.tsv")):
        raise InputError(f"{root} holds a study that was not simulated; choose another folder")
    write_json(marker, "unfinished")
    for folder in ("stimuli", "pulse", "bold"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    stimuli = ["stimulus\tvideo\taudio\twords\tsignal"]
    runs = ["subject\trun\tsession\tbold\ttr\tstimulus\tonset"]
    names = [f"film{n + 1}" for n in range(films)] + [f"story{n + 1}" for n in range(stories)]
    for number, name in enumerate(names):
        is_film = number < films
        media = f"stimuli/{name}.{'mp4' if is_film else 'wav'}"
        regions = _write_stimulus(root / media, is_film, duration, random)
        stimuli.append("\t".join([name, *((media, "") if is_film else ("", media)), f"stimuli/{name}.tsv", ""]))
        for subject in SUBJECTS:
            run = f"sub-{subject}_{name}"
            vessels = _write_pulse(root / f"pulse/{run}.tsv", duration + 2 * LEAD_IN, random)
            _write_bold(root / f"bold/{run}.tsv", regions, vessels, int(subject), random)
            stimuli.append(f"pulse_{run}\t\t\t\tpulse/{run}.tsv")
            shared = f"{subject}\t{name}\t{number % 3 + 1}\tbold/{run}.tsv\t{TR}"
            runs += [f"{shared}\t{name}\t{LEAD_IN}", f"{shared}\tpulse_{run}\t0"]
    write_text(root / "stimuli.tsv", "\n".join(stimuli) + "\n")
    write_text(root / "runs.tsv", "\n".join(runs) + "\n")
    write_json(marker, recipe)


def _write_stimulus(path: Path, is_film: bool, duration: float, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Write the media and its words, and return each brain region's planted properties as (frames, properties)."""
    scenes = list(_scenes(duration, random))
    words = [word for scene in scenes for word in _speak(scene, random)]
    lines = [f"{word}\t{onset:.3f}\t{offset:.3f}\n" for word, onset, offset, _ in words]
    write_text(path.with_suffix(".tsv"), "word\tonset\toffset\n" + "".join(lines))
    showing = [next(scene for scene in scenes if frame / FPS < scene.end) for frame in range(round(duration * FPS))]
    video = VideoTrack(enumerate(map(_draw, showing, range(len(showing)), strict=True)), (HEIGHT, WIDTH), Fraction(FPS))
    audio = AudioTrack(_voice(words, duration, random)[None], AUDIO_HZ, "aac" if is_film else "pcm_s16le")
    write_media(path, video if is_film else None, audio)
    seen = [[2 * s.brightness - 1, s.discs / 3 - 1, *(np.eye(len(COLOURS))[s.colour] - 1 / 3)] for s in showing]
    return {
        "visual": np.array(seen) * is_film * 1.5,
        "auditory": np.array([[5 * s.loudness - 1.4, 1.5 * math.log2(s.pitch_hz / 170)] for s in showing]),
        "language": np.array([[8 * s.word_length - 3, *(np.eye(len(SENTENCES))[s.topic] - 0.25)] for s in showing]),
    }


def _scenes(duration: float, random: np.random.Generator) -> Iterator[Scene]:
    start = 0.0
    while start < duration:
        end = min(duration, start + random.uniform(3, 7))
        yield Scene(
            start,
            end,
            brightness=random.uniform(0.1, 0.9),
            colour=int(random.integers(len(COLOURS))),
            discs=int(random.integers(7)),
            loudness=random.uniform(0.05, 0.5),
            pitch_hz=100 * 3 ** random.random(),
            topic=int(random.integers(len(SENTENCES))),
            word_length=random.uniform(0.25, 0.5),
        )
        start = end


def _speak(scene: Scene, random: np.random.Generator) -> list[tuple[str, float, float, Scene]]:
    onsets = np.arange(scene.start, scene.end - scene.word_length, scene.word_length)
    words: list[str] = []
    while len(words) < len(onsets):
        for index, part in enumerate(list(SENTENCES.values())[scene.topic].replace("}", "{").split("{")):
            words += [str(random.choice(part.split()))] if index % 2 else part.split()
    return [(word, onset, onset + 0.85 * scene.word_length, scene) for word, onset in zip(words, onsets, strict=False)]


def _voice(words: list[tuple[str, float, float, Scene]], duration: float, random: np.random.Generator) -> np.ndarray:
    """Return (samples,) of sound with a hummed syllable for each word."""
    sound = random.normal(0, 0.003, round(duration * AUDIO_HZ))
    harmonics = np.arange(1, 7)
    for _, onset, offset, scene in words:
        samples = np.arange(round(onset * AUDIO_HZ), round(offset * AUDIO_HZ))
        tone = np.sin(2 * np.pi * scene.pitch_hz * np.outer(samples / AUDIO_HZ, harmonics)) @ (1 / harmonics)
        sound[samples] += scene.loudness * np.hanning(len(samples)) * tone
    return sound


def _draw(scene: Scene, frame: int) -> np.ndarray:
    """Return a (height, width, 3) frame of discs that circle on a coloured background."""
    pixels = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    pixels[:] = 255 * scene.brightness * np.array(COLOURS[scene.colour])
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    for disc in range(scene.discs):
        angle = frame / FPS + 2 * math.pi * disc / scene.discs
        pixels[np.hypot(y - HEIGHT / 2 - 38 * math.sin(angle), x - WIDTH / 2 - 38 * math.cos(angle)) < 13] = 235
    return pixels


def _write_pulse(path: Path, duration: float, random: np.random.Generator) -> np.ndarray:
    """Write heartbeats on a slow drift, and return the drift as (rows, 1), since it also reaches the BOLD."""
    swell = _autocorrelated((round(duration / TR), 1), 0.8, random)
    times = np.arange(round(duration * PULSE_HZ)) / PULSE_HZ
    pulse = np.sin(np.pi * 1.1 * times) ** 8 + 0.3 * np.interp(times, (np.arange(len(swell)) + 0.5) * TR, swell[:, 0])
    np.savetxt(path, np.column_stack([times, pulse]), "%.3f", "\t", header="time\tpulse", comments="")
    return swell


def _write_bold(
    path: Path, regions: dict[str, np.ndarray], vessels: np.ndarray, subject: int, random: np.random.Generator
) -> None:
    tuning = np.random.default_rng(subject)  # the same brain in every run
    kernel = haemodynamic_response(np.arange(0, 30, 1 / FPS))
    columns = []
    for properties in regions.values():
        weights = tuning.normal(size=(properties.shape[1], TARGETS_PER_REGION))
        drive = np.pad(properties @ (weights / np.linalg.norm(weights, axis=0)), [(round(LEAD_IN * FPS),) * 2, (0, 0)])
        response = np.apply_along_axis(np.convolve, 0, drive, kernel / kernel.sum())[: len(drive)]
        columns.append(response.reshape(-1, round(TR * FPS), TARGETS_PER_REGION).mean(axis=1))
    signal = np.hstack(columns)
    bold = 100 + signal + 0.08 * vessels + 0.3 * _autocorrelated(signal.shape, 0.4, random)
    names = [f"{region}_{n + 1:02}" for region in regions for n in range(TARGETS_PER_REGION)]
    np.savetxt(path, bold, "%.4f", "\t", header="\t".join(names), comments="")


def _autocorrelated(shape: tuple[int, ...], correlation: float, random: np.random.Generator) -> np.ndarray:
    noise = random.normal(size=shape)
    for row in range(1, len(noise)):
        noise[row] = correlation * noise[row - 1] + math.sqrt(1 - correlation**2) * noise[row]
    return noise
