"""The analyses that give each target a number: significance, ceilings and the partition of variance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from boldcast.analyses.ceiling import OTHERS, Ceiling, tested_rows
from boldcast.analyses.folds import SubjectFolds, subject_folds
from boldcast.errors import some
from boldcast.evaluation.ceilings import PARTS, SignalShare, parts_of
from boldcast.evaluation.partition import Partition
from boldcast.evaluation.significance import (
    LEVEL,
    FoldMoments,
    false_discovery_rates,
    normal_score,
    p_of,
    pooling_weights,
)
from boldcast.evaluation.variance import Subset, needed_subsets, variance_parts
from boldcast.fitting.encoder_scores import masks_of, tested_moments
from boldcast.fitting.result import ALL, FitResult
from boldcast.job.fit import Fit
from boldcast.job.plan import is_subset
from boldcast.job.schema import BASE
from boldcast.report.tables import labelled, metrics_table


@dataclass
class TargetStatistics:
    columns: dict[tuple[Fit, str], dict[str, np.ndarray]] = field(default_factory=dict)  # by fit and subject
    summaries: dict[Fit, FitResult] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> pl.DataFrame:
        return metrics_table(self.summaries)

    def add_significance(self, outcomes: Mapping[Fit, FitResult]) -> None:
        """One p for each subject and target, from all folds. The family is the subject's scored targets."""
        trained: dict[Partition, np.ndarray] = {}
        for each in subject_folds(outcomes):
            subject, moments = each.subject, []
            for fit in each.folds:
                if fit.partition not in trained:
                    trained[fit.partition] = np.unique(fit.cohort.layout.whole_moment[fit.partition.train])
                tested = np.unique(np.concatenate(tested_moments(fit, subject)))
                moments.append(FoldMoments(tested, trained[fit.partition]))
            # Seeds are tested on the same rows, and are no new evidence.
            z = np.array([np.mean([outcomes[fit].z[subject] for fit in fits], axis=0) for fits in each.seeds])
            weights = pooling_weights(moments)
            p = np.where(np.isfinite(z).any(axis=0), p_of(weights @ np.nan_to_num(z)), np.nan)
            q = false_discovery_rates(p)
            highest = np.array([normal_score(1, len(fold.test)) for fold in moments], z.dtype)
            summary = {"significant_targets": (q <= LEVEL).sum(), "smallest_possible_p": p_of(weights @ highest)}
            for fit in each.fits:
                self._add(fit, subject, {"p": p, "q": q}, summary)

    def add_ceilings(self, outcomes: Mapping[Fit, FitResult], ceilings: Sequence[Ceiling]) -> None:
        """One ceiling for each subject and target, from all folds."""
        found = {tested_rows(each.subject, list(each.folds)): each for each in ceilings}
        lacking, unreliable = {}, {}
        for each in subject_folds(outcomes):
            subject = each.subject
            if not (source := found.get(tested_rows(subject, each.folds))):
                lacking[subject] = True
                nothing = np.full(len(outcomes[each.fits[0]].scores[subject]), np.nan)
                for fit in each.fits:
                    self._add(fit, subject, {"ceiling": nothing, "r_normalised": nothing}, {})
            elif not self._add_ceiling(each, outcomes, source.load()):
                unreliable[subject] = True
        for name in dict.fromkeys(each.source for each in ceilings):
            subjects = dict.fromkeys(each.subject for each in ceilings if each.source == name)
            limit = "; it counts only the response that they share, so a subject's own model can exceed it"
            self.notes.append(f"ceiling: from {name} for subject {some(subjects)}{limit if name == OTHERS else ''}")
        if unreliable:
            self.notes.append(
                f"ceiling: none is reliable for subject {some(unreliable)}, so there is no normalised r; more test "
                "rows or more folds would measure it better"
            )
        if partial := dict.fromkeys(each.subject for each in ceilings if each.covered < 0.9 * each.tested):
            self.notes.append(f"ceiling: for subject {some(partial)}, only some test rows were measured twice")
        if lacking:
            self.notes.append(
                f"ceiling: none for subject {some(lacking)}; test on a stimulus that is repeated, or that another "
                "subject with the same targets was given"
            )

    def _add_ceiling(self, each: SubjectFolds, outcomes: Mapping[Fit, FitResult], share: SignalShare) -> bool:
        """Returns whether the subject has a normalised r."""
        subject = each.subject
        is_scored = np.isfinite([outcomes[fit].scores[subject] for fit in each.fits]).any(axis=0)
        share = replace(share, parts=np.where(is_scored, share.parts, np.nan))
        ceiling, is_reliable, summary = share.ceiling, share.is_reliable, {}
        if np.isfinite(ceiling).any():
            summary = {"ceiling": np.nanmean(ceiling), "reliable_targets": is_reliable.sum()}
        if means := share.normalised(_r_by_part(each, outcomes)):
            summary |= {
                "r_reliable": means.r,
                "ceiling_reliable": means.ceiling,
                "r_normalised": means.r / means.ceiling,
            }
        for fit in each.fits:
            normalised = outcomes[fit].scores[subject] / np.where(is_reliable, ceiling, np.nan)
            self._add(fit, subject, {"ceiling": ceiling, "r_normalised": normalised}, summary)
        return means is not None

    def _add(self, fit: Fit, subject: str, columns: dict[str, np.ndarray], summary: Mapping[str, Any]) -> None:
        self.columns.setdefault((fit, subject), {}).update(columns)
        self.summaries.setdefault(fit, FitResult()).add(subject, ALL, ALL, {k: float(v) for k, v in summary.items()})


def _r_by_part(each: SubjectFolds, outcomes: Mapping[Fit, FitResult]) -> np.ndarray:
    """(PARTS, targets): r in each part of the test rows, over all folds and seeds. Folds weigh as in the ceiling."""
    sums, rows = [], []
    for fit, seeds in zip(each.folds, each.seeds, strict=True):
        parts = np.concatenate([parts_of(run)[mask] for run, mask in masks_of(fit, each.subject, fit.partition.test)])
        rows.append(np.bincount(parts, minlength=PARTS))
        sums.append(len(parts) * np.mean([outcomes[seed].r_by_part[each.subject] for seed in seeds], axis=0))
    return np.nansum(sums, axis=0) / np.sum(rows, axis=0).clip(1)[:, None]


def _scored(outcomes: Mapping[Fit, FitResult]) -> Iterator[tuple[Fit, str, FitResult]]:
    return ((fit, subject, outcome) for fit, outcome in outcomes.items() for subject in outcome.scores)


def partition_table(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """For each encoder as written, in the folds and seeds where all its subsets of features have finished."""
    scores: dict[tuple[str, str, int, int], dict[Subset, np.ndarray]] = {}
    for fit, subject, outcome in _scored(outcomes):
        if not fit.members and (fit.variation == BASE or is_subset(fit.variation)):
            by_subset = scores.setdefault((fit.name, subject, fit.fold, fit.seed), {})
            by_subset.setdefault(frozenset(fit.extractors), outcome.scores[subject])
    tables = []
    for fit, subject, _ in _scored(outcomes):
        features, r = list(fit.extractors), scores.get((fit.name, subject, fit.fold, fit.seed), {})
        needed = needed_subsets(features)
        if fit.variation == BASE and needed and all(frozenset(subset) in r for subset in needed):
            labels = {"subject": subject, "target": pl.Series(fit.cohort.subjects[subject].targets)}
            tables += [
                labelled(fit, pl.DataFrame(labels | {"part": part, "variance": variance})).fill_nan(None)
                for part, variance in variance_parts(features, r).items()
            ]
    return pl.concat(tables or [pl.DataFrame()])
