"""The noise ceiling of a subject's test rows. It depends on no model, so fits that test the same rows share it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from pathlib import Path

import numpy as np
import polars as pl
import torch

from boldcast import storage
from boldcast.evaluation.ceilings import Echo, Showings, ceiling_of, signal_shares
from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.scores import Agreement
from boldcast.job.fit import Fit
from boldcast.job.subjects import Subject
from boldcast.pipeline.scoring import masks_of
from boldcast.study.bold import PreparedBold
from boldcast.study.clock import Run
from boldcast.study.repeats import has_repeats, read_repeats

VERSION = 1
FEWEST_ROWS = 20
REPEATS, OTHERS = "repeats", "other subjects"


@dataclass(frozen=True, eq=False)
class TestedRun:
    rows: RunRows
    mask: np.ndarray
    echoes: list[Echo]
    is_mean: bool  # of repeats that are stored with it

    @cached_property
    def covered(self) -> np.ndarray:
        """The test rows that there is another measurement of."""
        if self.is_mean:
            return np.flatnonzero(self.mask)
        return np.unique(np.concatenate([np.empty(0, int), *(echo.rows for echo in self.echoes)]))


@dataclass(frozen=True, eq=False)
class Ceiling:
    fit: Fit  # the first that needs it
    subject: str
    source: str
    runs: list[TestedRun]
    bold: Mapping[Run, PreparedBold]

    @property
    def tested(self) -> int:
        return sum(int(run.mask.sum()) for run in self.runs)

    @property
    def covered(self) -> int:
        return sum(len(run.covered) for run in self.runs)

    @cached_property
    def path(self) -> Path:
        parts = [
            (
                self.bold[run.rows.run].path.name,
                np.flatnonzero(run.mask).tolist(),
                run.is_mean,
                [(self.bold[at.other.run].path.name, at.rows.tolist(), int(at.other_rows[0])) for at in run.echoes],
            )
            for run in self.runs
        ]
        return self.fit.home / "ceilings" / f"{storage.key_of(VERSION, parts)}.parquet"

    def compute(self, device: torch.device) -> pl.DataFrame:
        """Rows that were measured once are taken to be as noisy as a single measurement of the others."""
        shares, rows = [], []  # the signal's share of what was scored, and of a single measurement
        for run in self.runs:
            if run.is_mean and (source := run.rows.run.bold):
                shares.append(signal_shares(each[run.mask] for each in read_repeats(source, self.fit.cohort.recipe)))
                rows.append(len(run.covered))
        if echoed := [run for run in self.runs if run.echoes and not run.is_mean]:
            # Another measurement has the same signal and other noise, so its covariance with this one is the signal's.
            joined = reduce(add, map(self._agreement, echoed))
            with np.errstate(invalid="ignore", divide="ignore"):
                shares.append((share := joined.products / joined.squares[1], share))
            rows.append(joined.rows)
        scored, single = np.average(shares, axis=0, weights=rows)
        return pl.DataFrame({"ceiling": ceiling_of([scored, single], [self.covered, self.tested - self.covered])})

    def _agreement(self, run: TestedRun) -> Agreement:
        """Between the mean of the other measurements and the run's own."""
        own = self._standard(run.rows.run, run.covered)
        total, count = np.zeros_like(own), np.zeros_like(own)
        for echo in run.echoes:
            values, places = self._standard(echo.other.run, echo.other_rows), run.covered.searchsorted(echo.rows)
            total[places] += np.nan_to_num(values, copy=False)
            count[places] += self.bold[echo.other.run].usable_targets
        with np.errstate(invalid="ignore"):
            return Agreement.of(total / count, own)

    def _standard(self, run: Run, rows: np.ndarray) -> np.ndarray:
        values = self.bold[run].load()
        if self.fit.cohort.recipe.standardize:
            return np.array(values[rows])
        usable = values[self.bold[run].usable_rows]
        return (values[rows] - usable.mean(axis=0)) / usable.std(axis=0)


def tested_rows(fit: Fit, subject: str) -> tuple[tuple[Run, bytes], ...]:
    """Equal for the fits that share a ceiling."""
    return tuple((rows.run, mask.tobytes()) for rows, mask in masks_of(fit, subject, fit.partition.test))


def plan_ceilings(subjects: Mapping[str, Subject], fits: Sequence[Fit]) -> Iterator[Ceiling]:
    """From a subject's own repeats if there are any, and otherwise from others who have the same targets."""
    cohorts = dict.fromkeys(fit.cohort for fit in fits)
    showings = Showings({rows.run: rows for cohort in cohorts for rows in cohort.layout.runs}.values())
    bold = {run: prepared for subject in subjects.values() for run, prepared in subject.bold.items()}
    needs: dict[tuple, tuple[Fit, str]] = {}
    for fit in fits:
        for subject in fit.cohort.layout.names("subject", fit.partition.test):
            needs.setdefault(tested_rows(fit, subject), (fit, subject))
    for fit, subject in needs.values():
        found = [(*run, list(showings.echoes(*run))) for run in masks_of(fit, subject, fit.partition.test)]
        alike = {name for name, other in subjects.items() if other.targets == subjects[subject].targets}
        for source, names in ((REPEATS, {subject}), (OTHERS, alike - {subject})):
            runs = [
                TestedRun(
                    rows, mask, [echo for echo in echoes if echo.other.run.subject in names], has_repeats(rows.run.bold)
                )
                for rows, mask, echoes in found
            ]
            if (ceiling := Ceiling(fit, subject, source, runs, bold)).covered >= FEWEST_ROWS:
                yield ceiling
                break
