"""The noise ceiling of a subject's test rows in all folds. Models that test the same rows share it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from boldcast.analyses.analysis import Analysed, Analysis, lacks_encoder
from boldcast.analyses.folds import SubjectFolds, subject_folds
from boldcast.analyses.stored import StoredTable
from boldcast.errors import some
from boldcast.evaluation.ceilings import PARTS, Echo, Showings, SignalShare, parts_of
from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.scores import Agreement
from boldcast.evaluation.significance import Products
from boldcast.fitting.encoder_scores import masks_of, run_level, runs_with
from boldcast.fitting.result import FitResult
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.subjects import Subject
from boldcast.store.keys import key_of
from boldcast.study.bold import PreparedBold
from boldcast.study.clock import Run
from boldcast.study.repeats import has_repeats, read_repeats

VERSION = 3
FEWEST_ROWS = 20
REPEATS, OTHERS = "repeats", "other subjects"
PART_COLUMNS = [f"part_{part}" for part in range(PARTS)]


class Ceiling(Analysis):
    """Adds one noise ceiling for each subject and target, from all folds, and r as a share of it."""

    name = "ceiling"
    compares_subjects = True

    def lacks(self, fits: Sequence[Fit]) -> str | None:
        return lacks_encoder(fits)

    def work(self, inputs: Inputs, fits: Sequence[Fit]) -> list[SubjectCeiling]:
        return list(plan_ceilings(inputs.subjects, [fit for fit in fits if not fit.decodes]))

    def add_to(self, analysed: Analysed, stored: Sequence[SubjectCeiling]) -> None:
        results = analysed.results
        found = {tested_rows(each.subject, list(each.folds)): each for each in stored}
        lacking, unreliable = {}, {}
        for each in subject_folds(results):
            subject = each.subject
            if not (source := found.get(tested_rows(subject, each.folds))):
                lacking[subject] = True
                nothing = np.full(len(results[each.fits[0]].scores[subject]), np.nan)
                for fit in each.fits:
                    analysed.add_columns(fit, subject, ceiling=nothing, r_normalised=nothing)
            elif not _add_ceiling(analysed, each, source.load()):
                unreliable[subject] = True
        for name in dict.fromkeys(each.source for each in stored):
            subjects = dict.fromkeys(each.subject for each in stored if each.source == name)
            limit = "; it counts only the response that they share, so a subject's own model can exceed it"
            analysed.add_note(f"ceiling: from {name} for subject {some(subjects)}{limit if name == OTHERS else ''}")
        if unreliable:
            analysed.add_note(
                f"ceiling: none is reliable for subject {some(unreliable)}, so there is no normalised r; more test "
                "rows or more folds would measure it better"
            )
        if partial := dict.fromkeys(each.subject for each in stored if each.covered < 0.9 * each.tested):
            analysed.add_note(f"ceiling: for subject {some(partial)}, only some test rows were measured twice")
        if lacking:
            analysed.add_note(
                f"ceiling: none for subject {some(lacking)}; test on a stimulus that is repeated, or that another "
                "subject with the same targets was given"
            )


@dataclass(frozen=True, eq=False)
class TestedRun:
    """One run's test rows, with the other measurements of the same moments."""

    rows: RunRows
    mask: np.ndarray
    echoes: list[Echo]
    is_mean: bool  # its BOLD is the mean of repeats that are stored with it

    @cached_property
    def covered(self) -> np.ndarray:
        """The indices of the test rows that have another measurement."""
        if self.is_mean:
            return np.flatnonzero(self.mask)
        return np.unique(np.concatenate([np.empty(0, int), *(echo.rows for echo in self.echoes)]))

    @cached_property
    def parts(self) -> np.ndarray:
        """The part that each covered row belongs to, with shape (covered,)."""
        return parts_of(self.rows)[self.covered]


class Stretch(NamedTuple):
    """Sums of squares for each target, over some rows that are scored together."""

    rows: int
    signal: np.ndarray  # (PARTS, targets)
    variance: np.ndarray  # of the signal's estimate, were there no signal
    scored: np.ndarray  # of the values that models are scored on
    single: np.ndarray  # of one measurement


@dataclass(frozen=True, eq=False)
class SubjectCeiling(StoredTable):
    """The share of each target's variance that is signal, over one subject's test rows in all folds."""

    subject: str
    source: str
    folds: dict[Fit, list[TestedRun]]  # the fits are those of the first model that needs it
    bold: Mapping[Run, PreparedBold]

    analysis = Ceiling.name

    @property
    def fit(self) -> Fit:  # type: ignore[override]
        """The fit of the first fold."""
        return next(iter(self.folds))

    @property
    def runs(self) -> list[TestedRun]:
        """The tested runs of all folds."""
        return [run for runs in self.folds.values() for run in runs]

    @property
    def tested(self) -> int:
        """The number of test rows."""
        return sum(int(run.mask.sum()) for run in self.runs)

    @property
    def covered(self) -> int:
        """The number of test rows that have another measurement."""
        return sum(len(run.covered) for run in self.runs)

    @cached_property
    def path(self) -> Path:
        described = [
            (
                fold,
                self.bold[run.rows.run].path.name,
                np.flatnonzero(run.mask).tolist(),
                run.parts.tolist(),
                run.is_mean,
                [(self.bold[at.other.run].path.name, at.rows.tolist(), int(at.other_rows[0])) for at in run.echoes],
            )
            for fold, runs in enumerate(self.folds.values())
            for run in runs
        ]
        return self.fit.store.path("ceilings", f"{key_of(VERSION, self.source, described)}.parquet")

    def cost(self) -> float:
        targets = len(self.bold[self.runs[0].rows.run].targets)
        return sum(len(run.rows) * (3 + len(run.echoes)) for run in self.runs) * targets / 2e7

    def load(self) -> SignalShare:
        """Read the stored table as each target's share of signal."""
        table = self.read()
        rows = np.bincount(np.concatenate([run.parts for run in self.runs]), minlength=PARTS)
        return SignalShare(table.select(PART_COLUMNS).to_numpy().T, table["error"].to_numpy(), rows / rows.sum())

    def compute(self, device: torch.device) -> pl.DataFrame:
        """Estimate the share. Rows that were measured once count as being as noisy as one measurement of the others."""
        covered, sums = self.covered / self.tested, []
        with np.errstate(invalid="ignore", divide="ignore"):
            for each in self._stretches():
                weight = each.rows / self.covered * (covered / each.scored + (1 - covered) / each.single)
                sums.append(np.vstack([weight * each.signal, weight**2 * each.variance]))
        # A target that is constant in one stretch has no signal there.
        terms = np.array(sums)
        *parts, variance = np.where(np.isfinite(terms).any(axis=0), np.nan_to_num(terms, posinf=0).sum(axis=0), np.nan)
        return pl.DataFrame(dict(zip(PART_COLUMNS, parts, strict=True)) | {"error": np.sqrt(variance)})

    def _stretches(self) -> Iterator[Stretch]:
        for fit, runs in self.folds.items():
            yield from (self._stored_mean(run) for run in runs if run.is_mean)
            if any(run.echoes and not run.is_mean for run in runs):
                yield self._echoed(fit, runs)

    def _stored_mean(self, run: TestedRun) -> Stretch:
        """After Schoppe and others (2016): the signal is the mean product of two different repeats."""
        assert run.rows.run.bold
        shape = len(run.covered), len(self.bold[run.rows.run].targets)
        halves, squares, count = np.zeros((2, *shape)), np.zeros(shape), 0
        for count, repeat in enumerate(read_repeats(run.rows.run.bold, self.fit.cohort.recipe), 1):
            values = repeat[run.covered] - repeat[run.covered].mean(axis=0, dtype=np.float64)
            halves[count % 2] += values
            squares += values**2
        pairs, of_sum = count * (count - 1), halves.sum(axis=0) ** 2
        signal = np.array([(of_sum - squares)[run.parts == part].sum(axis=0) / pairs for part in range(PARTS)])
        of_a_pair = Products.of(halves[0], halves[1], run.covered).variance / (count // 2 * (count - count // 2))
        scored, single = of_sum.sum(axis=0) / count**2, squares.sum(axis=0) / count
        return Stretch(shape[0], signal, 2 * of_a_pair / pairs, scored, single)

    def _echoed(self, fit: Fit, runs: Sequence[TestedRun]) -> Stretch:
        """Another measurement has the same signal and other noise, so its covariance with this one is the signal's."""
        parts, variances = dict[int, Agreement](), []
        for run, (*_, scored) in zip(runs, runs_with(fit, self.subject, fit.partition.test), strict=True):
            if run.is_mean or not run.echoes:
                continue
            others, own = self._mean_of_others(run), self._in_units_of_run(fit, run, scored)
            variances.append(Products.of(others, own, run.covered, run.rows.owner[run.covered]).variance)
            for part in np.unique(run.parts).tolist():
                piece = Agreement.of(others[run.parts == part], own[run.parts == part])
                parts[part] = parts[part] + piece if part in parts else piece
        whole = reduce(add, parts.values())
        signal = np.array([whole.products_in(parts[n]) if n in parts else 0 * whole.products for n in range(PARTS)])
        # A subject's repeats are all tested, so the product of each two is counted from both sides.
        variance = np.sum(variances, axis=0) * (2 if self.source == REPEATS else 1)
        return Stretch(whole.rows, signal, variance, whole.squares[1], whole.squares[1])

    def _in_units_of_run(self, fit: Fit, run: TestedRun, scored: np.ndarray) -> np.ndarray:
        """The covered rows as they are scored, but on the scale of the whole standardised run, as the others are."""
        tested, whole = scored[run.mask], self._standard(run.rows.run, np.flatnonzero(run.mask))
        both = Agreement.of(tested, whole)
        scale = np.where(both.squares[0] > 0, both.products / both.squares[0], 1)
        return (scored[run.covered] - run_level(fit, run.rows, run.mask)) * scale

    def _mean_of_others(self, run: TestedRun) -> np.ndarray:
        """Return the mean of the other measurements of the covered rows, with shape (covered, targets)."""
        total, count = np.zeros((2, len(run.covered), len(self.bold[run.rows.run].targets)), np.float32)
        for echo in run.echoes:
            values, places = self._standard(echo.other.run, echo.other_rows), run.covered.searchsorted(echo.rows)
            total[places] += np.nan_to_num(values, copy=False)
            count[places] += self.bold[echo.other.run].usable_targets
        return total / count

    def _standard(self, run: Run, rows: np.ndarray) -> np.ndarray:
        values = self.bold[run].load()
        if self.fit.cohort.recipe.standardize:
            return np.array(values[rows])
        usable = values[self.bold[run].usable_rows]
        return (values[rows] - usable.mean(axis=0)) / usable.std(axis=0)


def tested_rows(subject: str, folds: Sequence[Fit]) -> tuple:
    """Return a subject's test rows in each fold, as a value that is equal for models that share a ceiling."""
    return tuple(
        tuple((rows.run, mask.tobytes()) for rows, mask in masks_of(fit, subject, fit.partition.test)) for fit in folds
    )


def plan_ceilings(subjects: Mapping[str, Subject], fits: Sequence[Fit]) -> Iterator[SubjectCeiling]:
    """Yield each distinct ceiling, from a subject's own repeats or else from others with the same targets."""
    cohorts = dict.fromkeys(fit.cohort for fit in fits)
    showings = Showings({rows.run: rows for cohort in cohorts for rows in cohort.layout.runs}.values())
    bold = {run: prepared for subject in subjects.values() for run, prepared in subject.bold.items()}
    distinct: dict[tuple, SubjectFolds] = {}
    for each in subject_folds(fits):
        distinct.setdefault(tested_rows(each.subject, each.folds), each)
    for each in distinct.values():
        subject = each.subject
        found = {
            fit: [(*run, list(showings.echoes(*run))) for run in masks_of(fit, subject, fit.partition.test)]
            for fit in each.folds
        }
        alike = {name for name, other in subjects.items() if other.shares_targets(subjects[subject])}
        for source, names in ((REPEATS, {subject}), (OTHERS, alike - {subject})):
            folds = {
                fit: [
                    TestedRun(
                        rows, mask, [at for at in echoes if at.other.run.subject in names], has_repeats(rows.run.bold)
                    )
                    for rows, mask, echoes in runs
                ]
                for fit, runs in found.items()
            }
            if (ceiling := SubjectCeiling(subject, source, folds, bold)).covered >= FEWEST_ROWS:
                yield ceiling
                break


def _add_ceiling(analysed: Analysed, each: SubjectFolds, share: SignalShare) -> bool:
    """Add one subject's columns and metrics, and return whether it has a normalised r."""
    subject, results = each.subject, analysed.results
    is_scored = np.isfinite(np.array([results[fit].scores[subject] for fit in each.fits])).any(axis=0)
    share = replace(share, parts=np.where(is_scored, share.parts, np.nan))
    ceiling, is_reliable, summary = share.ceiling, share.is_reliable, {}
    if np.isfinite(ceiling).any():
        summary = {"ceiling": np.nanmean(ceiling), "reliable_targets": is_reliable.sum()}
    if means := share.normalised(_r_by_part(each, results)):
        summary |= {
            "r_reliable": means.r,
            "ceiling_reliable": means.ceiling,
            "r_normalised": means.r / means.ceiling,
        }
    for fit in each.fits:
        normalised = results[fit].scores[subject] / np.where(is_reliable, ceiling, np.nan)
        analysed.add_columns(fit, subject, ceiling=ceiling, r_normalised=normalised)
        analysed.add_metrics(fit, subject, summary)
    return means is not None


def _r_by_part(each: SubjectFolds, results: Mapping[Fit, FitResult]) -> np.ndarray:
    """Return r in each part of the test rows, (PARTS, targets). Folds are weighted as in the ceiling."""
    sums, rows = [], []
    for fit, seeds in zip(each.folds, each.seeds, strict=True):
        parts = np.concatenate([parts_of(run)[mask] for run, mask in masks_of(fit, each.subject, fit.partition.test)])
        rows.append(np.bincount(parts, minlength=PARTS))
        sums.append(len(parts) * np.mean([results[seed].r_by_part[each.subject] for seed in seeds], axis=0))
    return np.nansum(sums, axis=0) / np.sum(rows, axis=0).clip(1)[:, None]
