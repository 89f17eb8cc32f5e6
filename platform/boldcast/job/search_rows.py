"""The rows that a search may use, and their division into those that trials are fitted on and scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from boldcast import storage
from boldcast.evaluation.layout import OUTSIDE, Layout
from boldcast.evaluation.splits import Partition, Split
from boldcast.features.extractor import look_back
from boldcast.job.cohorts import Cohort, Cohorts
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.models.model import Model


class SearchRows:
    """For a choice that is scored in these `folds`. No row of it is a test row there, for any subject or model."""

    def __init__(self, inputs: Inputs, models: Iterable[Model], folds: Sequence[int]) -> None:
        self.split, self.folds, cohorts = inputs.job.split, folds, Cohorts(inputs)
        self.spans = cohorts.spans
        self.free: dict[tuple[str, ...], np.ndarray] = {}
        self.training_rows = 0  # that the final fits have, in the smallest fold
        everyone = list(dict.fromkeys(cohort for model in models for cohort in cohorts.of(model)))
        outer = {cohort: [self.split.partition(cohort.layout, n, 0, self.spans) for n in folds] for cohort in everyone}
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
        self._scored = {tuple(cohort.subjects): self._scored_rows(cohort) for cohort in everyone}

    @property
    def share(self) -> float:
        """Of a final fit's training rows."""
        usable = sum(int(self.free[names].sum()) for names, rows in self._scored.items() if rows.any())
        return usable / max(1, self.training_rows)

    def trial_fits(self, plan: Sequence[Fit]) -> list[Fit]:
        """A fit for each cohort of the plan that has enough rows. What it calls its test rows are training rows."""
        cohorts: dict[Cohort, list[Fit]] = {}
        for fit in plan:
            if fit.fold in self.folds:
                cohorts.setdefault(fit.cohort, []).append(fit)
        return [self._trial_fit(fits) for cohort, fits in cohorts.items() if self._scored[tuple(cohort.subjects)].any()]

    def _scored_rows(self, cohort: Cohort) -> np.ndarray:
        """The same for every setting: the job's validation rows, as far as they are free, or else the default ones."""
        free, folds = self.free[tuple(cohort.subjects)], self.split.folds
        named = [name for n in self.folds for name in folds[n].validation or ()] if isinstance(folds, list) else []
        for validation in (named or self.split.validation, None):
            if holdout := self._divide(cohort.layout, free, 0, validation).validation:
                return holdout.held
        return np.zeros_like(free)

    def _trial_fit(self, fits: Sequence[Fit]) -> Fit:
        first, names = fits[0], tuple(fits[0].cohort.subjects)
        layout, scored = first.cohort.layout, self._scored[names]
        reach = first.model.reach(first.cohort.spacing) + look_back(first.extractors)
        rows = np.all([self.free[names], *(fit.partition.train for fit in fits)], axis=0)
        rows &= ~layout.near(scored, self.split.gap_for(reach))
        # Penalties and stopping get rows of their own, so that a trial's score is not of what it was chosen by.
        partition = replace(self._divide(layout, rows, reach, None), test=scored)
        key = storage.key_of(first.design_key, partition.key)
        return replace(first, partition=partition, design_key=key, is_registered=False)

    def _divide(
        self, layout: Layout, rows: np.ndarray, reach: float, validation: list[str] | float | None
    ) -> Partition:
        """As a job would that had only these rows, and tested on none."""
        runs = [
            replace(run, owner=np.where(rows[layout.of_run(n)], run.owner, OUTSIDE))
            for n, run in enumerate(layout.runs)
        ]
        split = Split(by=self.split.by, test=[], validation=validation, gap=self.split.gap)
        return split.partition(Layout(runs), 0, reach, self.spans)
