"""The clock model. A dataset reader builds a `Study` and nothing else; all times are seconds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from boldcast.study.brain.space import Space

TrackKind = Literal["video", "audio", "words", "signal"]
TRACK_KINDS: tuple[TrackKind, ...] = get_args(TrackKind)

LONGEST = 48 * 3600.0  # of a stimulus or a run
SHORTEST_TR, LONGEST_TR = 0.01, 30.0
IMAGE_ENDINGS = (".nii", ".nii.gz", ".gii")
AUTO = Path("auto")  # in place of a transcript: have Whisper write one
TRANSCRIBER = "openai/whisper-small"


def ticks(seconds: np.ndarray | float) -> np.ndarray:
    """Whole microseconds. Borders are compared in ticks, where 3 × 1.49 is exactly 4.47."""
    return np.rint(np.multiply(seconds, 1e6)).astype(np.int64)


@dataclass(frozen=True)
class Stimulus:
    name: str
    group: str  # stimuli of one group stay on one side of a split
    tracks: dict[str, Path] = field(default_factory=dict)  # keyed as `audio` or `audio.partner`

    def track(self, kind: TrackKind, name: str | None = None) -> Path | None:
        suffix = f".{name}" if name else ""
        found = self.tracks.get(kind + suffix)
        return found or (self.tracks.get("video" + suffix) if kind == "audio" else None)

    @property
    def is_recording(self) -> bool:
        """A pulse or the like: measured during a run, not presented in it."""
        return bool(self.tracks) and all(track.startswith("signal") for track in self.tracks)


@dataclass(frozen=True)
class Placement:
    stimulus: str
    onset: float = 0.0  # on the run's clock
    condition: str | None = None
    duration: float | None = None  # how long it is presented; by default, to its end


@dataclass(frozen=True)
class BoldSource:
    paths: tuple[Path, ...]  # one file, or one for each hemisphere
    key: str | None = None  # the array, in a file that holds several
    confounds: Path | None = None
    mask: Path | None = None  # an image's brain mask, or the voxels that an array's columns are in pycortex's order
    atlas: Path | None = None  # for an array whose column c is this atlas's label c + 1
    repeats: str | None = None  # an array of repeats × time × targets in the same file, of which this is the mean
    brain_mask: Path | None = None  # this run's own; what lies outside it does not cover a parcel
    is_native: bool = False  # the dataset says that it is in its subject's own space
    # Once a job has paired its runs: the space and the named columns that this is read into, if not its own.
    space: Space | None = field(default=None, compare=False, repr=False)
    columns: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths)) + (f":{self.key}" if self.key else "")

    @property
    def is_image(self) -> bool:
        return self.paths[0].name.lower().endswith(IMAGE_ENDINGS)

    @property
    def files(self) -> list[Path]:
        """Those that its values depend on."""
        return [*self.paths, *filter(None, [self.confounds, self.mask if self.is_image else None, self.brain_mask])]


@dataclass(frozen=True)
class Run:
    subject: str
    name: str
    tr: float
    placements: tuple[Placement, ...]
    start: float = 0.0  # row j covers [start + j·tr, start + (j+1)·tr)
    bold: BoldSource | None = None
    rows: int | None = None  # for a run that is only predicted
    session: str | None = None
    overhang: float | None = None  # if the dataset fixes it: how long the one stimulus goes on after the last row

    def __str__(self) -> str:
        return f"subject {self.subject}, run {self.name}"


@dataclass(frozen=True)
class Study:
    root: Path
    stimuli: dict[str, Stimulus]
    runs: tuple[Run, ...]
    notes: tuple[str, ...] = ()
    spacing: float | None = None  # the dataset's TR, known without any run

    def presented(self, run: Run) -> list[Placement]:
        return [at for at in run.placements if not self.stimuli[at.stimulus].is_recording]


def tr_mistake(tr: float) -> str | None:
    if SHORTEST_TR <= tr <= LONGEST_TR:
        return None
    return f"{tr:g} is outside {SHORTEST_TR:g} to {LONGEST_TR:g}; give seconds, not milliseconds"
