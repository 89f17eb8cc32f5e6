"""Which stimulus each BOLD row responds to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from boldcast.evaluation.groups import Membership
from boldcast.features.series import SLIVER
from boldcast.study.clock import LONGEST, Run, Study, ticks
from boldcast.study.haemodynamics import RESPONSE_LENGTH, RESPONSE_PEAK

Label = Literal["stimulus", "content", "given_group", "group", "session", "subject", "condition"]
OUTSIDE = -1


@dataclass(frozen=True, eq=False)
class RunRows:
    """The prepared rows of one run, each with the placement of a stimulus that it responds to."""

    run: Run
    spacing: float  # between prepared rows
    owner: np.ndarray  # for each row, the index of its placement; OUTSIDE for none, or for a censored row
    at_rest: np.ndarray  # the rows during which nothing is presented
    memberships: tuple[Membership, ...]  # of each placement

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def starts(self) -> np.ndarray:
        """The (rows,) starts of the rows, in the run's seconds."""
        return self.run.start + np.arange(len(self)) * self.spacing

    @property
    def ends(self) -> np.ndarray:
        """The (rows,) ends of the rows, in the run's seconds."""
        return self.run.start + np.arange(1, len(self) + 1) * self.spacing

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The group of each placement."""
        return tuple(self.labels("group"))

    def labels(self, label: Label) -> list[str]:
        """Return this label's value for each placement, or "" where it has none."""
        if label in Membership._fields:
            return [getattr(membership, label) for membership in self.memberships]
        return [getattr(self.run if label in ("session", "subject") else at, label) or "" for at in self.run.placements]


def place_rows(
    run: Run,
    spacing: float,
    usable: np.ndarray,
    study: Study,
    durations: Mapping[str, float],
    memberships: Mapping[str, Membership],
) -> RunRows:
    """Give a placement the rows from its onset until its response is over.

    A row that several could claim goes to the one that covers most of it, or lies nearest, a response's delay earlier.
    """
    borders = ticks(run.start + np.arange(len(usable) + 1) * spacing)
    starts, ends = borders[:-1], borders[1:]
    sliver, delay, length = ticks(np.array([min(SLIVER, spacing / 2), RESPONSE_PEAK, RESPONSE_LENGTH]))
    owner, best, at_rest = np.full(len(usable), OUTSIDE), np.full(len(usable), -np.inf), np.ones(len(usable), bool)

    def overlapping(start: int, end: int) -> slice:
        return slice(ends.searchsorted(start + sliver, side="right"), starts.searchsorted(end - sliver))

    shown = set(study.presented(run) or run.placements)
    for index, at in enumerate(run.placements):
        onset, end = ticks(np.array([at.onset, at.onset + (at.duration or durations[at.stimulus])]))
        if at in shown and end > onset:
            rows = overlapping(onset, end + length)
            overlap = np.minimum(ends[rows] - delay, end) - np.maximum(starts[rows] - delay, onset)
            owner[rows] = np.where(overlap > best[rows], index, owner[rows])
            best[rows] = np.maximum(overlap, best[rows])
            at_rest[overlapping(onset, end)] = False
    own = tuple(memberships[at.stimulus] for at in run.placements)
    return RunRows(run, spacing, np.where(usable, owner, OUTSIDE), at_rest, own)


class Layout:
    """The rows of several runs, end to end. A set of them is a boolean mask."""

    def __init__(self, runs: Sequence[RunRows]) -> None:
        self.runs = runs
        self.borders = np.cumsum([0, *map(len, runs)])
        earlier = np.cumsum([0, *(len(rows.memberships) for rows in runs)])
        self.inside = np.concatenate([rows.owner != OUTSIDE for rows in runs])
        self.placement = np.concatenate([np.maximum(rows.owner, 0) + n for rows, n in zip(runs, earlier, strict=False)])
        self._codes: dict[Label, tuple[np.ndarray, np.ndarray]] = {}

    def of_run(self, index: int) -> slice:
        """Return the place of one run's rows in a mask."""
        return slice(self.borders[index], self.borders[index + 1])

    def codes(self, label: Label) -> tuple[np.ndarray, np.ndarray]:
        """Return the label's distinct names, and the (rows,) indices into them."""
        if label not in self._codes:
            names, codes = np.unique([name for rows in self.runs for name in rows.labels(label)], return_inverse=True)
            self._codes[label] = names, codes[self.placement]
        return self._codes[label]

    def names(self, label: Label, rows: np.ndarray) -> list[str]:
        """Return the label's distinct names within a mask, sorted."""
        names, codes = self.codes(label)
        return names[np.unique(codes[rows])].tolist()

    def having(self, label: Label, chosen: Sequence[str]) -> np.ndarray:
        """Return a mask of the rows whose label is one of the chosen names."""
        names, codes = self.codes(label)
        return self.inside & np.isin(names, chosen)[codes]

    def grouped_with(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of all the rows of the groups that these rows belong to."""
        names, codes = self.codes("group")
        return self.inside & (np.bincount(codes[rows], minlength=len(names)) > 0)[codes]

    def groups_only_in(self, rows: np.ndarray, others: np.ndarray) -> set[str]:
        """Return the groups that have rows in the first mask and none in the second."""
        return set(self.names("group", rows)) - set(self.names("group", others))

    def near(self, rows: np.ndarray, gap: float) -> np.ndarray:
        """Return a mask of these rows, and of those in the same run within `gap` seconds of one."""
        marked, reach = self._clock[rows], ticks(min(gap, LONGEST))
        return np.searchsorted(marked, self._clock + reach, side="right") > np.searchsorted(marked, self._clock - reach)

    @cached_property
    def stimulus_time(self) -> np.ndarray:
        """The time of each row's centre within its stimulus, in ticks, as (rows,)."""
        onsets = np.array([at.onset for rows in self.runs for at in rows.run.placements])
        return ticks(np.concatenate([rows.starts + rows.spacing / 2 for rows in self.runs]) - onsets[self.placement])

    @cached_property
    def moment(self) -> np.ndarray:
        """A (rows,) code that is equal for the rows at one time of one content, in whichever run or subject."""
        return self.codes("content")[1] * 2**40 + self.stimulus_time

    @cached_property
    def whole_moment(self) -> np.ndarray:
        """The `moment` rounded down to whole rows, for runs of one spacing that need not start in step."""
        return self.moment // ticks(self.runs[0].spacing)

    @cached_property
    def _clock(self) -> np.ndarray:
        """Each row's time on one rising clock, on which the runs lie further apart than any gap."""
        return np.concatenate([ticks(rows.starts + 10 * LONGEST * index) for index, rows in enumerate(self.runs)])
