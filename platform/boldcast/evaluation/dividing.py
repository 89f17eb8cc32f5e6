"""The ways of cutting a layout's rows into parts, and of keeping a held-out part apart from the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from boldcast.evaluation.layout import OUTSIDE, Label, Layout
from boldcast.evaluation.partition import Gap, Holdout
from boldcast.study.clock import Study
from boldcast.study.names import natural_order

SHORTEST_GAP = 10.0  # about the width of the haemodynamic response
COSTLY = 0.2  # of the rows to learn from; a gap that takes more is avoided where it can be


@dataclass(frozen=True)
class Schedule:
    """What the runs of all subjects have in common, so that every fit is cut alike."""

    spans: Mapping[str, tuple[int, int]]  # for each content, the ticks that any run recorded
    is_shuffled: bool  # then nothing but the BOLD carries over from one stimulus to the next

    @staticmethod
    def of(everyone: Layout, study: Study) -> Schedule:
        """Find the schedule from the layout of all subjects' runs."""
        names, codes = everyone.codes("content")
        first, last = np.full(len(names), 2**62), np.full(len(names), -(2**62))
        np.minimum.at(first, codes[everyone.inside], everyone.stimulus_time[everyone.inside])
        np.maximum.at(last, codes[everyone.inside], everyone.stimulus_time[everyone.inside])
        spans = {name: (low, high + 1) for name, low, high in zip(names, first, last, strict=True) if low <= high}
        has_recordings = any(study.stimuli[name].is_recording for name in everyone.codes("stimulus")[0])
        return Schedule(spans, not has_recordings and _is_shuffled(everyone))


def _is_shuffled(layout: Layout) -> bool:
    """Whether a stimulus that is shown again mostly follows another one than before."""
    pairs: Counter[tuple[str, str]] = Counter()
    for rows in layout.runs:
        contents = rows.labels("content")
        pairs.update(pairwise(contents[at] for at in dict.fromkeys(rows.owner[rows.owner != OUTSIDE].tolist())))
    before: dict[str, list[int]] = {}
    for (_, second), count in pairs.items():
        before.setdefault(second, []).append(count)
    repeated = [2 * max(counts) <= sum(counts) for counts in before.values() if sum(counts) > 1]
    return sum(repeated) > 0.75 * len(before)


@dataclass(frozen=True)
class Divider:
    """Cuts a layout's rows into parts. Every mask and result is (rows,), and `pool` masks the rows to divide."""

    layout: Layout
    schedule: Schedule
    gap: float | None  # seconds, if the job gives them
    reach: float  # of the model and its features, in seconds

    def hold_out(self, pool: np.ndarray, held: np.ndarray, whole_groups: bool) -> Holdout:
        """Hold out rows, with a gap around them. With `whole_groups`, the rest has no row of a held-out group."""
        rest = pool & ~(self.layout.grouped_with(held) if whole_groups else held)
        apart = rest & ~self.layout.near(held, max(SHORTEST_GAP, self.reach) if self.gap is None else self.gap)
        gap = Gap(int(rest.sum() - apart.sum()), int(rest.sum()))
        if gap.share > COSTLY and whole_groups and self.gap is None and self.schedule.is_shuffled:
            return Holdout(held, rest, gap._replace(is_waived=True))
        return Holdout(held, apart, gap)

    def units(self, pool: np.ndarray, label: Label) -> list[str]:
        """Return the label's distinct names within the pool, in natural order."""
        return sorted(self.layout.names(label, pool), key=natural_order)

    def by_name(self, pool: np.ndarray, label: Label, borders: Sequence[int]) -> np.ndarray:
        """Return each row's part, or −1 outside the pool. `borders` count units in their names' natural order."""
        return self._numbered(pool, label, self.units(pool, label), borders)

    def by_group(self, pool: np.ndarray, borders: Sequence[int]) -> np.ndarray:
        """Divide the groups by name, or by their order of presentation if that loses far fewer rows to the gap."""
        named = self.by_name(pool, "group", borders)
        if (cost := self._cost(named)) <= COSTLY:
            return named
        presented = self._by_presentation(pool, borders)
        return presented if self._cost(presented) < cost / 2 else named

    def by_moment(self, pool: np.ndarray, cuts: Sequence[float]) -> np.ndarray:
        """Return each row's block of time, cut at these fractions. All rows at one moment share a block."""
        moment = self.layout.moment
        borders = np.quantile(moment[pool], cuts, method="higher") if pool.any() else [0]
        return np.where(pool, np.searchsorted(borders, moment, side="right"), -1)

    def progress(self) -> np.ndarray:
        """Return how far through its stimulus each row is, from 0 to 1."""
        names, codes = self.layout.codes("content")
        first, stop = np.array([self.schedule.spans.get(name, (0, 1)) for name in names])[codes].T
        return (self.layout.stimulus_time - first) / (stop - first)

    def _by_presentation(self, pool: np.ndarray, borders: Sequence[int]) -> np.ndarray:
        """Divide the groups in the order in which they first come, moving each border to a run's if one is near."""
        names, codes = self.layout.codes("group")
        rows = np.flatnonzero(pool)
        firsts = np.sort(rows[np.unique(codes[rows], return_index=True)[1]])
        openings = np.flatnonzero(np.diff(self.layout.borders.searchsorted(firsts, side="right"))) + 1
        slack = np.diff([0, *borders, len(firsts)]).min() / 2
        moved = [
            min(openings[np.abs(openings - border) < slack], key=lambda at: abs(at - border), default=border)
            for border in borders
        ]
        return self._numbered(pool, "group", names[codes[firsts]].tolist(), moved)

    def _numbered(self, pool: np.ndarray, label: Label, order: Sequence[str], borders: Sequence[int]) -> np.ndarray:
        names, codes = self.layout.codes(label)
        part = np.full(len(names), -1)
        part[names.searchsorted(order)] = np.searchsorted(borders, np.arange(len(order)), side="right")
        return np.where(pool, part[codes], -1)

    def _cost(self, parts: np.ndarray) -> float:
        """Return the share of the other rows that the last part's gap takes. It is the same for every model."""
        held = parts == parts.max()
        return float(
            self.layout.near(held, SHORTEST_GAP if self.gap is None else self.gap)[(parts >= 0) & ~held].mean()
        )
