"""The groups of subjects that are fitted together, and how each group's rows are split."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boldcast import storage
from boldcast.errors import InputError, some
from boldcast.evaluation.layout import Layout, place_rows, stimulus_groups
from boldcast.evaluation.splits import Partition, time_spans
from boldcast.job.inputs import Inputs
from boldcast.job.subjects import Subject
from boldcast.models.model import Amount, Model
from boldcast.study.clock import Stimulus
from boldcast.study.recipe import BoldRecipe


@dataclass(frozen=True, eq=False)
class Cohort:
    """The subjects of a fit, and their runs."""

    subjects: dict[str, Subject]
    layout: Layout
    recipe: BoldRecipe
    stimuli: dict[str, Stimulus]
    holds_out_subjects: bool  # then the model is for new people, and has only its shared head

    @property
    def spacing(self) -> float:
        return self.layout.runs[0].spacing

    @cached_property
    def amount(self) -> Amount:
        layout = self.layout
        moments = layout.codes("stimulus")[1] * 2**40 + layout.stimulus_time // round(self.spacing * 1e6)
        hours = len(np.unique(moments[layout.inside])) * self.spacing / 3600
        return Amount(max(1, int(layout.inside.sum())), self.spacing, hours)

    @cached_property
    def timing_key(self) -> str:
        """Equal for cohorts that differ only in their BOLD."""
        runs = [
            (
                list(self.subjects).index(rows.run.subject),
                [(at.stimulus, at.onset, at.duration) for at in rows.run.placements],
                (rows.run.start, rows.spacing, hashlib.sha256(rows.owner.tobytes()).hexdigest()),
            )
            for rows in self.layout.runs
        ]
        return storage.key_of(runs, self.holds_out_subjects)

    @cached_property
    def key(self) -> str:
        bold = [self.subjects[rows.run.subject].bold[rows.run].path.name for rows in self.layout.runs]
        labels = [(rows.groups, rows.labels("condition")) for rows in self.layout.runs]
        return storage.key_of(self.timing_key, list(self.subjects), bold, labels)

    @cached_property
    def placed(self) -> list[str]:
        return sorted({at.stimulus for rows in self.layout.runs for at in rows.run.placements})


class Cohorts:
    """Builds each cohort and partition once, so that fits share them."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.split = inputs, inputs.job.split
        study, durations = inputs.study, inputs.catalogue.durations
        groups = stimulus_groups(study, durations)
        self.rows = {
            name: [
                place_rows(run, run.tr * inputs.job.bold.average, bold.usable_rows, study, durations, groups)
                for run, bold in subject.bold.items()
            ]
            for name, subject in inputs.subjects.items()
        }
        everyone = Layout([rows for runs in self.rows.values() for rows in runs])
        self.spans = time_spans(everyone)
        for index, rows in enumerate(everyone.runs):
            if not everyone.inside[everyone.of_run(index)].any():
                inputs.notes.append(f"{rows.run} has no row during its stimuli; check onset, start and tr")
        self._cohorts: dict[tuple[str, ...], Cohort] = {}
        self._partitions: dict[tuple[Cohort, int, float], Partition] = {}

    def of(self, model: Model) -> list[Cohort]:
        holds_out = self.split.by == "subject"
        groups = [tuple(self.rows)] if model.subjects == "pooled" or holds_out else [(name,) for name in self.rows]
        for names in groups:
            if names not in self._cohorts:
                subjects = {name: self.inputs.subjects[name] for name in names}
                layout = Layout([rows for name in names for rows in self.rows[name]])
                _check_alike(subjects, layout)
                self._cohorts[names] = Cohort(
                    subjects, layout, self.inputs.job.bold, self.inputs.study.stimuli, holds_out
                )
        return [self._cohorts[names] for names in groups if not self.split.excludes_all(self._cohorts[names].layout)]

    def partition(self, cohort: Cohort, fold: int, reach: float, model: Model) -> Partition:
        if (cohort, fold, reach) not in self._partitions:
            self._partitions[cohort, fold, reach] = self.split.partition(cohort.layout, fold, reach, self.spans)
        partition = self._partitions[cohort, fold, reach]
        where = f"subject {some(cohort.subjects)}" + (f", fold {fold}" if self.split.folds else "")
        if partition.train.sum() < 2:
            raise InputError(f"split: {where} has no training rows; test on less, or check onset, start and tr")
        if not model.can_choose_by(partition):
            raise InputError(
                f"split: {where} has no validation rows apart from its training rows; add data, or lower `gap`"
            )
        if not partition.test.any() and not self.split.tests_nothing:
            self.inputs.notes.append(f"{where} has no test rows, and is not scored")
        if partition.removed_groups:
            self.inputs.notes.append(
                f"{where}: {some(partition.removed_groups)} is in the test sessions, so not trained on"
            )
        return partition


def _check_alike(subjects: dict[str, Subject], layout: Layout) -> None:
    if len(trs := {rows.run.tr for rows in layout.runs}) > 1:
        raise InputError(
            f"subject {some(subjects)}: the runs have TRs of {some(sorted(trs))} s; one model needs one TR"
        )
    first, *others = subjects
    if different := [name for name in others if subjects[name].targets != subjects[first].targets]:
        raise InputError(
            f"subject {some(different)} has other targets than {first}; to fit across subjects, use one atlas for all"
        )
