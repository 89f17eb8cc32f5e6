"""The rows that a search may use, and their division into those that trials are fitted on and scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from boldcast.evaluation.layout import OUTSIDE, Layout
from boldcast.evaluation.partition import Holdout, Partition
from boldcast.evaluation.splits import Split
from boldcast.job.cohorts import Cohort, Cohorts
from boldcast.job.fit import Fit, reach_of
from boldcast.job.inputs import Inputs
from boldcast.models.model import Model


class SearchRows:
    """The rows for a choice that is scored in these `folds`. None is a test row there, for any subject or model."""

    def __init__(self, inputs: Inputs, models: Iterable[Model], folds: Sequence[int]) -> None:
        self.split, self.folds, cohorts = inputs.job.split, folds, Cohorts(inputs)
        self.schedule = cohorts.schedule
        self.free: dict[tuple[str, ...], np.ndarray] = {}
        self.training_rows = 0  # that the final fits have, in the smallest fold
        everyone = list(dict.fromkeys(cohort for model in models for cohort in cohorts.of(model)))
        outer = {
            cohort: [self.split.partition(cohort.layout, n, 0, self.schedule) for n in folds] for cohort in everyone
        }
        # Subjects who saw different stimuli test on different ones, and all of them are scored with the one choice.
        tested = {
            name for cohort in everyone for each in outer[cohort] for name in cohort.layout.names("group", each.test)
        }
        for cohort, partitions in outer.items():
            rows = np.all([each.train for each in partitions], axis=0)
            if self.split.by in ("stimulus", "session"):
                rows &= ~cohort.layout.having("group", list(tested))
            self.free[tuple(cohort.subjects)] = rows
            self.training_rows += min(int(each.train.sum()) for each in partitions)
        self._validation = {tuple(cohort.subjects): self._choose_validation(cohort) for cohort in everyone}

    @property
    def share(self) -> float:
        """The search's rows as a share of a final fit's training rows."""
        usable = sum(int(self.free[names].sum()) for names, split in self._validation.items() if split)
        return usable / max(1, self.training_rows)

    def trial_fits(self, plan: Sequence[Fit]) -> list[Fit]:
        """A fit for each cohort of the plan that has enough rows. What it calls its test rows are training rows."""
        cohorts: dict[Cohort, list[Fit]] = {}
        for fit in plan:
            if fit.fold in self.folds:
                cohorts.setdefault(fit.cohort, []).append(fit)
        splits = [self._validation[tuple(cohort.subjects)] for cohort in cohorts]
        return [self._trial_fit(fits, split) for fits, split in zip(cohorts.values(), splits, strict=True) if split]

    def _choose_validation(self, cohort: Cohort) -> Split | None:
        """The same for every setting: the job's validation rows, as far as they are free, or else the default ones."""
        free, folds = self.free[tuple(cohort.subjects)], self.split.folds
        named = [name for n in self.folds for name in folds[n].validation or ()] if isinstance(folds, list) else []
        splits = map(self._without_test, (named or self.split.validation, None))
        return next((split for split in splits if self._divide(cohort.layout, free, 0, split).validation), None)

    def _trial_fit(self, fits: Sequence[Fit], split: Split) -> Fit:
        first = fits[0]
        layout, free = first.cohort.layout, self.free[tuple(first.cohort.subjects)]
        reach = reach_of(first.model, first.extractors, first.cohort)
        nothing = np.zeros_like(free)
        scored = self._divide(layout, free, reach, split).validation or Holdout(nothing, nothing)
        rows = np.all([scored.rest, *(fit.partition.train for fit in fits)], axis=0)
        # Penalties and stopping get rows of their own, so that a trial's score is not of what it was chosen by.
        partition = replace(self._divide(layout, rows, reach, self._without_test(None)), test=scored.held)
        return replace(first, partition=partition, is_registered=False)

    def _without_test(self, validation: list[str] | float | None) -> Split:
        return self.split.model_copy(update={"test": [], "folds": None, "validation": validation})

    def _divide(self, layout: Layout, rows: np.ndarray, reach: float, split: Split) -> Partition:
        """As a job would that had only these rows."""
        runs = [
            replace(run, owner=np.where(rows[layout.of_run(n)], run.owner, OUTSIDE))
            for n, run in enumerate(layout.runs)
        ]
        return split.partition(Layout(runs), 0, reach, self.schedule)
