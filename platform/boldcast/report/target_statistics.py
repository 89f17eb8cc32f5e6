"""The analyses that give each target a number: significance, ceilings and the partition of variance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from boldcast.errors import some
from boldcast.evaluation.ceilings import FLOOR
from boldcast.evaluation.shifts import false_discovery_rates
from boldcast.evaluation.variance import Subset, needed_subsets, variance_parts
from boldcast.job.fit import Fit
from boldcast.job.plan import is_subset
from boldcast.job.schema import BASE
from boldcast.pipeline.ceilings import Ceiling, tested_rows
from boldcast.pipeline.outcome import ALL, Outcome
from boldcast.report.tables import labelled, metrics_table

LEVEL = 0.05


@dataclass
class TargetStatistics:
    columns: dict[tuple[Fit, str], dict[str, np.ndarray]] = field(default_factory=dict)  # by fit and subject
    summaries: dict[Fit, Outcome] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> pl.DataFrame:
        return metrics_table(self.summaries)

    def add_significance(self, outcomes: Mapping[Fit, Outcome]) -> None:
        """The family is one subject's scored targets in one fit."""
        limited: dict[str, float] = {}
        for fit, subject, outcome in _scored(outcomes):
            p, smallest = outcome.p[subject], 1 / (1 + outcome.draws[subject])
            q = false_discovery_rates(p)
            summary = {"significant_targets": float((q <= LEVEL).sum()), "smallest_possible_p": smallest}
            self._add(fit, subject, {"p": p, "q": q}, summary)
            if smallest > LEVEL or (q[p <= smallest] > LEVEL).any():
                limited[subject] = max(smallest, limited.get(subject, 0))
        if limited:
            self.notes.append(
                f"significance: for subject {some(limited)}, a target that beats every shift can still miss "
                f"q ≤ {LEVEL}, since p cannot go below {max(limited.values()):.2g}; test on more runs, or fewer targets"
            )

    def add_ceilings(self, outcomes: Mapping[Fit, Outcome], ceilings: Sequence[Ceiling]) -> None:
        found = {
            tested_rows(each.fit, each.subject): pl.read_parquet(each.path, glob=False)["ceiling"].to_numpy()
            for each in ceilings
        }
        lacking = {}
        for fit, subject, outcome in _scored(outcomes):
            r = outcome.scores[subject]
            ceiling = np.where(np.isfinite(r), found.get(tested_rows(fit, subject), np.nan), np.nan)
            columns = {"ceiling": ceiling, "r_normalised": r / np.maximum(ceiling, FLOOR)}
            if (known := np.isfinite(ceiling)).any():
                summary = {name: float(values[known].mean()) for name, values in columns.items()}
                floored = {"ceiling_floor": FLOOR, "floored_targets": float((ceiling < FLOOR).sum())}
                self._add(fit, subject, columns, summary | floored)
            else:
                self._add(fit, subject, columns, {})
                lacking[subject] = True
        for source in dict.fromkeys(each.source for each in ceilings):
            subjects = dict.fromkeys(each.subject for each in ceilings if each.source == source)
            self.notes.append(f"ceiling: from {source} for subject {some(subjects)}; r is divided by {FLOOR} at least")
        if partial := dict.fromkeys(each.subject for each in ceilings if each.covered < 0.9 * each.tested):
            self.notes.append(f"ceiling: for subject {some(partial)}, only some test rows were measured twice")
        if lacking:
            self.notes.append(
                f"ceiling: none for subject {some(lacking)}; test on a stimulus that is repeated, or that another "
                "subject with the same targets was given"
            )

    def _add(self, fit: Fit, subject: str, columns: dict[str, np.ndarray], summary: dict[str, float]) -> None:
        self.columns.setdefault((fit, subject), {}).update(columns)
        self.summaries.setdefault(fit, Outcome()).add(subject, ALL, ALL, summary)


def _scored(outcomes: Mapping[Fit, Outcome]) -> Iterator[tuple[Fit, str, Outcome]]:
    return ((fit, subject, outcome) for fit, outcome in outcomes.items() for subject in outcome.scores)


def partition_table(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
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
