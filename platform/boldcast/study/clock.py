"""The clock model. A dataset reader builds a `Study` and nothing else; all times are seconds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np

TrackKind = Literal["video", "audio", "words", "signal"]
TRACK_KINDS: tuple[TrackKind, ...] = get_args(TrackKind)

LONGEST = 48 * 3600.0  # of a stimulus or a run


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


@dataclass(frozen=True)
class Run:
    subject: str
    name: str
    tr: float
    placements: tuple[Placement, ...]
    start: float = 0.0  # row j covers [start + j·tr, start + (j+1)·tr)
    bold: Path | None = None
    rows: int | None = None  # for a run that is only predicted
    session: str | None = None

    def __str__(self) -> str:
        return f"subject {self.subject}, run {self.name}"


@dataclass(frozen=True)
class Study:
    root: Path
    stimuli: dict[str, Stimulus]
    runs: tuple[Run, ...]
