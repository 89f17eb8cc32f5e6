"""The runs and stimuli of a study, and where each stimulus lies on its run's clock. All times are seconds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from boldcast.study.brain.space import Space

TrackKind = Literal["video", "audio", "words", "signal"]
TRACK_KINDS: tuple[TrackKind, ...] = get_args(TrackKind)

LONGEST = 48 * 3600.0  # the longest that a stimulus or a run may be
SHORTEST_TR, LONGEST_TR = 0.01, 30.0
IMAGE_ENDINGS = (".nii", ".nii.gz", ".gii")
AUTO = Path("auto")  # stands for a transcript that Whisper is to write
TRANSCRIBER = "openai/whisper-small"


def ticks(seconds: np.ndarray | float) -> np.ndarray:
    """Convert seconds to whole microseconds, in which times compare exactly: 3 × 1.49 s is then 4.47 s."""
    return np.rint(np.multiply(seconds, 1e6)).astype(np.int64)


@dataclass(frozen=True)
class Stimulus:
    """A film, a sound, a text or a physiological recording, with the file of each of its tracks."""

    name: str
    group: str  # stimuli of one group stay on one side of a split
    tracks: dict[str, Path] = field(default_factory=dict)  # keyed as `audio` or `audio.partner`

    def track(self, kind: TrackKind, name: str | None = None) -> Path | None:
        """Return the file of a track, or None. Without an audio file, the audio track is the video's."""
        suffix = f".{name}" if name else ""
        found = self.tracks.get(kind + suffix)
        return found or (self.tracks.get("video" + suffix) if kind == "audio" else None)

    @property
    def is_recording(self) -> bool:
        """Whether it has only signals, such as a pulse, which are measured during a run and not presented in it."""
        return bool(self.tracks) and all(track.startswith("signal") for track in self.tracks)


@dataclass(frozen=True)
class Placement:
    """One presentation of a stimulus in a run."""

    stimulus: str
    onset: float = 0.0  # on the run's clock
    condition: str | None = None
    duration: float | None = None  # how long it is presented; by default, to its end


@dataclass(frozen=True)
class BoldSource:
    """The files that hold one run's BOLD, and what else is needed to read them."""

    paths: tuple[Path, ...]  # one file, or one for each hemisphere
    key: str | None = None  # the array's name, in a file that holds several
    confounds: Path | None = None
    mask: Path | None = None  # the voxels to read from an image, or those that an array holds in pycortex's order
    atlas: Path | None = None  # for an array whose column c is this atlas's label c + 1
    repeats: str | None = None  # the name of a (repeats, rows, targets) array in the file, of which the run is the mean
    brain_mask: Path | None = None  # this run's own mask; voxels outside it do not count towards a parcel
    is_native: bool = False  # the dataset says that the BOLD is in its subject's own space
    # Once a job has paired its runs, the BOLD is read into this space and this order of named columns.
    space: Space | None = field(default=None, compare=False, repr=False)
    columns: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return " and ".join(map(str, self.paths)) + (f":{self.key}" if self.key else "")

    @property
    def is_image(self) -> bool:
        """Whether the BOLD is a NIfTI, GIFTI or CIFTI image, as opposed to an array."""
        return self.paths[0].name.lower().endswith(IMAGE_ENDINGS)

    @property
    def files(self) -> list[Path]:
        """All the files that the prepared values depend on."""
        return [*self.paths, *filter(None, [self.confounds, self.mask if self.is_image else None, self.brain_mask])]


@dataclass(frozen=True)
class Run:
    """One fMRI run of one subject, with the stimuli that were placed in it."""

    subject: str
    name: str
    tr: float
    placements: tuple[Placement, ...]
    start: float = 0.0  # row j covers [start + j·tr, start + (j+1)·tr)
    bold: BoldSource | None = None
    rows: int | None = None  # for a run that is only predicted
    session: str | None = None
    overhang: float | None = None  # how long the run's one stimulus goes on after the last row, if that is fixed

    def __str__(self) -> str:
        return f"subject {self.subject}, run {self.name}"


@dataclass(frozen=True)
class Study:
    """The stimuli and runs of a dataset, and the notes that its reader has for the user."""

    root: Path
    stimuli: dict[str, Stimulus]
    runs: tuple[Run, ...]
    notes: tuple[str, ...] = ()
    spacing: float | None = None  # the dataset's TR, if that is known without any run

    def presented(self, run: Run) -> list[Placement]:
        """Return the run's placements, except those of physiological recordings."""
        return [at for at in run.placements if not self.stimuli[at.stimulus].is_recording]


def tr_mistake(tr: float) -> str | None:
    """Return what is wrong with a TR, or None if it is plausible."""
    if SHORTEST_TR <= tr <= LONGEST_TR:
        return None
    return f"{tr:g} is outside {SHORTEST_TR:g} to {LONGEST_TR:g}; give seconds, not milliseconds"
