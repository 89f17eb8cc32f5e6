"""Which stimulus each BOLD row belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np

from boldcast.features.series import SLIVER
from boldcast.study.clock import LONGEST, Placement, Run, Study, ticks

Label = Literal["stimulus", "group", "session", "subject", "condition"]
OUTSIDE = -1


@dataclass(frozen=True, eq=False)
class RunRows:
    run: Run
    spacing: float  # between prepared rows
    owner: np.ndarray  # for each row, the index of its placement; OUTSIDE for none, or for a censored row
    groups: tuple[str, ...]  # of each placement

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def starts(self) -> np.ndarray:
        return self.run.start + np.arange(len(self)) * self.spacing

    @property
    def ends(self) -> np.ndarray:
        return self.run.start + np.arange(1, len(self) + 1) * self.spacing

    def labels(self, label: Label) -> list[str]:
        """One for each placement."""
        if label == "group":
            return list(self.groups)
        return [getattr(self.run if label in ("session", "subject") else at, label) or "" for at in self.run.placements]


def place_rows(
    run: Run,
    spacing: float,
    usable: np.ndarray,
    study: Study,
    durations: Mapping[str, float],
    groups: Mapping[str, str],
) -> RunRows:
    """Give each row to the placement that covers most of it."""
    starts = run.start + np.arange(len(usable)) * spacing
    shown = study.presented(run) or run.placements
    overlaps = np.array(
        [
            ticks(np.minimum(starts + spacing, _end(at, durations)) - np.maximum(starts, at.onset)) * (at in shown)
            for at in run.placements
        ]
    )
    inside = usable & (overlaps.max(axis=0) > ticks(min(SLIVER, spacing / 2)))
    owner = np.where(inside, overlaps.argmax(axis=0), OUTSIDE)
    return RunRows(run, spacing, owner, tuple(groups[at.stimulus] for at in run.placements))


def stimulus_groups(study: Study, durations: Mapping[str, float]) -> dict[str, str]:
    """Each stimulus's group. Stimuli that any run presents at the same time cannot be parted, so theirs are joined."""
    groups = {name: stimulus.group for name, stimulus in study.stimuli.items()}
    for run in study.runs:
        for pair in combinations(study.presented(run), 2):
            shared = min(_end(at, durations) for at in pair) - max(at.onset for at in pair)
            kept, joined = sorted(groups[at.stimulus] for at in pair)
            if kept != joined and shared > min(_end(at, durations) - at.onset for at in pair) / 2:
                groups = {name: kept if group == joined else group for name, group in groups.items()}
    return groups


def _end(at: Placement, durations: Mapping[str, float]) -> float:
    return at.onset + (at.duration or durations[at.stimulus])


class Layout:
    """The rows of several runs, end to end."""

    def __init__(self, runs: Sequence[RunRows]) -> None:
        self.runs = runs
        self.borders = np.cumsum([0, *map(len, runs)])
        earlier = np.cumsum([0, *(len(rows.groups) for rows in runs)])
        self.inside = np.concatenate([rows.owner != OUTSIDE for rows in runs])
        self.placement = np.concatenate([np.maximum(rows.owner, 0) + n for rows, n in zip(runs, earlier, strict=False)])
        self._codes: dict[Label, tuple[np.ndarray, np.ndarray]] = {}

    def of_run(self, index: int) -> slice:
        return slice(self.borders[index], self.borders[index + 1])

    def codes(self, label: Label) -> tuple[np.ndarray, np.ndarray]:
        """The label's distinct names, and each row's index into them."""
        if label not in self._codes:
            names, codes = np.unique([name for rows in self.runs for name in rows.labels(label)], return_inverse=True)
            self._codes[label] = names, codes[self.placement]
        return self._codes[label]

    def names(self, label: Label, rows: np.ndarray) -> list[str]:
        names, codes = self.codes(label)
        return names[np.unique(codes[rows])].tolist()

    def having(self, label: Label, chosen: Sequence[str]) -> np.ndarray:
        names, codes = self.codes(label)
        return self.inside & np.isin(names, chosen)[codes]

    def near(self, rows: np.ndarray, gap: float) -> np.ndarray:
        """These rows, and those of the same run within `gap` seconds of one."""
        marked, reach = self._clock[rows], ticks(min(gap, LONGEST))
        return np.searchsorted(marked, self._clock + reach, side="right") > np.searchsorted(marked, self._clock - reach)

    @cached_property
    def stimulus_time(self) -> np.ndarray:
        """Of each row's centre, in ticks."""
        onsets = np.array([at.onset for rows in self.runs for at in rows.run.placements])
        return ticks(np.concatenate([rows.starts + rows.spacing / 2 for rows in self.runs]) - onsets[self.placement])

    @cached_property
    def _clock(self) -> np.ndarray:
        """Rises throughout, with runs further apart than any gap."""
        return np.concatenate([ticks(rows.starts + 10 * LONGEST * index) for index, rows in enumerate(self.runs)])
