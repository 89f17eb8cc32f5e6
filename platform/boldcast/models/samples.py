"""Reading features from the store onto a run's clock."""

from collections.abc import Mapping, Sequence, Set

import numpy as np
import torch

from boldcast.errors import InputError, some
from boldcast.evaluation.layout import RunRows
from boldcast.features.alignment import align
from boldcast.features.catalogue import Entries
from boldcast.features.series import Rows
from boldcast.models.data import Features, Samples
from boldcast.study.clock import Placement, ticks
from boldcast.study.haemodynamics import RESPONSE_PEAK


def feature_width(name: str, entries: Entries) -> int:
    """Return a stored feature's number of columns. It is an error if the stimuli differ in it."""
    by_width: dict[int, list[str]] = {}
    for stimulus, entry in entries.items():
        if width := entry.width:
            by_width.setdefault(width, []).append(stimulus)
    if len(by_width) != 1:
        found = "; ".join(f"{width} columns for {some(stimuli, 3)}" for width, stimuli in by_width.items())
        raise InputError(f"features.{name} has {found or 'no rows'}; it needs rows of one width, as time × columns")
    return next(iter(by_width))


class FeatureReader:
    """Reads stored features as `Samples`. Runs that present the same stimuli at the same times share theirs."""

    def __init__(self, entries: Mapping[str, Entries], widths: Mapping[str, int] | None = None) -> None:
        self.entries = entries
        self.widths = widths or {name: feature_width(name, found) for name, found in entries.items()}
        self.stimuli = sorted({stimulus for found in entries.values() for stimulus in found})
        self._samples: dict[tuple, Samples] = {}

    def between(
        self, placements: Sequence[Placement], starts: np.ndarray, ends: np.ndarray
    ) -> tuple[Features, Features]:
        """Return each feature's (spans, width) values and (spans,) presence, in these spans of a run's seconds."""
        features, present = {}, {}
        for name, entries in self.entries.items():
            rows = Rows.join(
                [
                    entries[at.stimulus].read().placed(at.onset, at.duration)
                    for at in placements
                    if at.stimulus in entries
                ]
            )
            values, found = align(rows, starts, ends)
            features[name] = (
                torch.from_numpy(values) if len(rows) else torch.zeros(1).expand(len(starts), self.widths[name])
            )
            present[name] = torch.from_numpy(found)
        return features, present

    def at_rows(self, rows: RunRows, without: Set[str] = frozenset()) -> Samples:
        """Return an encoder's samples, one per BOLD row, as if the groups `without` had not been presented."""
        placements = [at for at, group in zip(rows.run.placements, rows.groups, strict=True) if group not in without]
        if (key := ("rows", *self._timing(rows, placements))) not in self._samples:
            index = np.arange(len(rows))
            features, present = self.between(placements, rows.starts, rows.ends)
            self._samples[key] = Samples(features, present, index, index + 1.0, np.empty((0, 3), int))
        return self._samples[key]

    def at_segments(self, rows: RunRows) -> Samples:
        """Return a decoder's samples, one per step of the first feature that each stimulus has."""
        placements = rows.run.placements
        if (key := ("segments", *self._timing(rows, placements), rows.owner.tobytes())) not in self._samples:
            found = [self._segments(rows, index) for index, at in enumerate(placements) if at.stimulus in self.stimuli]
            table = np.concatenate([np.empty((0, 6)), *found])
            table = table[table[:, 1].argsort(kind="stable")]
            features, present = self.between(placements, table[:, 0], table[:, 1])
            ends_in_rows = (table[:, 1] - rows.run.start) / rows.spacing
            self._samples[key] = Samples(
                features, present, table[:, 2].astype(int), ends_in_rows, table[:, 3:].astype(int)
            )
        return self._samples[key]

    def _segments(self, rows: RunRows, index: int) -> np.ndarray:
        """Return (steps, 6) for one placement: start and end in the run, row, stimulus, and ticks in the stimulus."""
        at = rows.run.placements[index]
        starts, ends = self.grid(at.stimulus)
        middles = (starts + ends) / 2
        presented = np.floor(np.round((middles + at.onset - rows.run.start) / rows.spacing, 6))
        # A stimulus's first steps may come while the rows still respond to the one before it.
        own = np.append(np.flatnonzero(rows.owner == index), np.inf)
        row = own[own.searchsorted(presented)]
        is_recorded = (presented >= 0) & (row - presented <= np.ceil(RESPONSE_PEAK / rows.spacing))
        code = np.full(len(row), self.stimuli.index(at.stimulus))
        table = np.column_stack([starts + at.onset, ends + at.onset, row, code, ticks(starts), ticks(ends)])
        return table[is_recorded & (starts < (at.duration or np.inf))]

    def grid(self, stimulus: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the (steps,) starts and ends of the first feature that this stimulus has, in seconds."""
        entry = next(entries[stimulus] for entries in self.entries.values() if stimulus in entries)
        timed = entry.steps if entry.extractor.reads else entry.read()  # precomputed rows may have times of their own
        return timed.starts, timed.ends

    def _timing(self, rows: RunRows, placements: Sequence[Placement]) -> tuple:
        placed = tuple((at.stimulus, at.onset, at.duration) for at in placements if at.stimulus in self.stimuli)
        return placed, rows.run.start, rows.spacing, len(rows)
