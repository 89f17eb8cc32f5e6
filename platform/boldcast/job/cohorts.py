"""The groups of subjects that are fitted together, and how each group's rows are split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boldcast.errors import InputError, some
from boldcast.evaluation.dividing import Schedule
from boldcast.evaluation.groups import memberships
from boldcast.evaluation.layout import Layout, RunRows, place_rows
from boldcast.evaluation.partition import NO_GAP, Partition
from boldcast.job.inputs import Inputs
from boldcast.job.notes import Note
from boldcast.job.stimulus_copies import find_copies
from boldcast.job.subjects import Subject
from boldcast.models.data import DataSize
from boldcast.models.model import Model
from boldcast.store.keys import key_of
from boldcast.study.clock import Stimulus
from boldcast.study.recipe import BoldRecipe

NOTABLE_LOSS = 0.1  # of the training rows
MOST_POOLED_TARGETS = 50_000  # over all subjects, for `subjects: auto`


@dataclass(frozen=True, eq=False)
class Cohort:
    """The subjects of a fit, and their runs."""

    subjects: dict[str, Subject]
    layout: Layout
    recipe: BoldRecipe
    stimuli: dict[str, Stimulus]
    holds_out_subjects: bool  # then the model is for new people, and has only its shared output layer

    @property
    def spacing(self) -> float:
        """The seconds between rows of the prepared BOLD."""
        return self.layout.runs[0].spacing

    @cached_property
    def size(self) -> DataSize:
        """How much data there is, from which models choose their defaults."""
        layout = self.layout
        hours = len(np.unique(layout.whole_moment[layout.inside])) * self.spacing / 3600
        rows = max(1, int(layout.inside.sum()))
        at_rest = np.concatenate([run.at_rest for run in layout.runs]) & layout.inside
        return DataSize(rows, self.spacing, hours, rest=float(at_rest.sum() / rows))

    @cached_property
    def timing_key(self) -> str:
        """A hash that is equal for cohorts that differ only in their BOLD."""
        runs = [
            (
                list(self.subjects).index(rows.run.subject),
                [(at.stimulus, at.onset, at.duration) for at in rows.run.placements],
                (rows.run.start, rows.spacing, hashlib.sha256(rows.owner.tobytes()).hexdigest()),
            )
            for rows in self.layout.runs
        ]
        return key_of(runs, self.holds_out_subjects)

    @cached_property
    def key(self) -> str:
        """A hash of the subjects, their BOLD, and their runs' timing and labels."""
        bold = [self.subjects[rows.run.subject].bold[rows.run].path.name for rows in self.layout.runs]
        labels = [(rows.run.name, rows.memberships, rows.labels("condition")) for rows in self.layout.runs]
        return key_of(self.timing_key, list(self.subjects), bold, labels)

    @cached_property
    def placed(self) -> list[str]:
        """The names of the stimuli in its runs, sorted."""
        return sorted({at.stimulus for rows in self.layout.runs for at in rows.run.placements})


class Cohorts:
    """Builds each cohort and partition once, so that fits share them."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.split = inputs, inputs.job.split
        study, durations = inputs.study, inputs.catalogue.durations
        copies = find_copies(study, inputs.catalogue, inputs.store.facts)
        groups = memberships(study, durations, copies)
        joined = [" = ".join(names) for names in copies if len({study.stimuli[name].group for name in names}) > 1]
        note = f"stimuli with the same content stay on one side of the split: {some(joined, 4)}"
        self.copy_notes = [note] if joined else []
        self.rows = {
            name: [
                place_rows(run, run.tr * inputs.job.bold.average, bold.usable_rows, study, durations, groups)
                for run, bold in subject.bold.items()
            ]
            for name, subject in inputs.subjects.items()
        }
        self.everyone = everyone = Layout([rows for runs in self.rows.values() for rows in runs])
        self.schedule = Schedule.of(everyone, study)
        for index, rows in enumerate(everyone.runs):
            if not everyone.inside[everyone.of_run(index)].any():
                inputs.notes.append(
                    Note("study", f"{rows.run} has no row during its stimuli; check onset, start and tr")
                )
        self._cohorts: dict[tuple[str, ...], Cohort] = {}
        self._partitions: dict[tuple[Cohort, int, float], Partition] = {}

    def of(self, model: Model) -> list[Cohort]:
        """Return the cohorts that a model is fitted to: one for each subject, or one of them all."""
        holds_out = self.split.by == "subject"
        pools = holds_out or model.subjects == "pooled" or (model.subjects == "auto" and self._are_one_group)
        groups = [tuple(self.rows)] if pools else [(name,) for name in self.rows]
        for names in groups:
            if names not in self._cohorts:
                subjects = {name: self.inputs.subjects[name] for name in names}
                layout = Layout([rows for name in names for rows in self.rows[name]])
                _check_alike(subjects, layout)
                self._cohorts[names] = Cohort(
                    subjects, layout, self.inputs.job.bold, self.inputs.study.stimuli, holds_out
                )
        return [self._cohorts[names] for names in groups if not self.split.excludes_all(self._cohorts[names].layout)]

    @cached_property
    def _are_one_group(self) -> bool:
        """Whether pooling is cheap, and tests each subject on the stimuli that a fit of their own would."""
        subjects = list(self.inputs.subjects.values())
        presented = {
            frozenset((rows.run.tr, at.stimulus) for rows in runs for at in rows.run.placements)
            for runs in self.rows.values()
        }
        return (
            len(presented) == len({rows.run.tr for rows in self.everyone.runs}) == 1
            and all(subject.shares_targets(subjects[0]) for subject in subjects)
            and len(subjects) * len(subjects[0].targets) <= MOST_POOLED_TARGETS
        )

    def partition(self, cohort: Cohort, fold: int, reach: float, model: Model) -> Partition:
        """Return a fold's training, validation and test rows, with a gap of `reach` seconds around the last."""
        if (cohort, fold, reach) not in self._partitions:
            self._partitions[cohort, fold, reach] = self.split.partition(cohort.layout, fold, reach, self.schedule)
        partition = self._partitions[cohort, fold, reach]
        where = f"subject {some(cohort.subjects)}" + (f", fold {fold}" if self.split.folds else "")
        if partition.train.sum() < 2:
            remedy = "test on whole runs, or lower `gap`" if partition.gap.rows else "check onset, start and tr"
            raise InputError(f"split: {where} has no training rows; test on less, or {remedy}")
        if not model.can_choose_by(partition):
            raise InputError(
                f"split: {where} has no validation rows apart from its training rows; add data, or lower `gap`"
            )
        if not partition.test.any() and not self.split.tests_nothing:
            self.inputs.notes.append(Note("split", f"{where} has no test rows, and is not scored"))
        if partition.removed_groups:
            self.inputs.notes.append(
                Note("split", f"{where}: {some(partition.removed_groups)} is in the test sessions, so not trained on")
            )
        return partition

    def candidates(self, cohort: Cohort) -> dict[str, RunRows]:
        """Return the stimuli that a decoder is saved with, each with the run that records most of it.

        The cohort's own runs are preferred. A stimulus that one other person alone had is left out whatever its name,
        since its words may be that person's own. The registry hides names by a narrower rule, in `personal_stimuli`.
        """
        return {
            stimulus: max(runs, key=lambda run: (run.run.subject in cohort.subjects, runs[run]))
            for stimulus, runs in self._showings.items()
            if len(subjects := {run.run.subject for run in runs}) > 1 or subjects <= cohort.subjects.keys()
        }

    @cached_property
    def transcript_keys(self) -> dict[str, str | None]:
        """The hash of each possible candidate's transcript, since a decoder is saved with their words."""
        paths = {name: self.inputs.study.stimuli[name].track("words") for name in self._showings}
        return {name: self.inputs.store.facts.content_key(path) if path else None for name, path in paths.items()}

    @cached_property
    def _showings(self) -> dict[str, Counter[RunRows]]:
        """How many rows each run has of each stimulus."""
        pool, showings = self.split.pool(self.everyone), defaultdict[str, Counter[RunRows]](Counter)
        for index, run in enumerate(self.everyone.runs):
            for at, rows in zip(
                *np.unique(run.owner[pool[self.everyone.of_run(index)]], return_counts=True), strict=True
            ):
                showings[run.run.placements[at].stimulus][run] += int(rows)
        return showings

    def split_notes(self) -> Iterator[str]:
        """Yield remarks on how copies and the order of the stimuli affected the partitions made so far."""
        yield from self.copy_notes
        partitions = self._partitions.values()
        if any(partition.is_by_run for partition in partitions):
            yield (
                "split: the test stimuli are taken by run, in their order of presentation; by name they would be "
                "scattered, and the gaps around them would take many of the training rows"
            )
        if waived := [partition.gap.share for partition in partitions if partition.gap.is_waived]:
            yield (
                f"split: no gap is left around the test stimuli, as it would take up to {max(waived):.0%} of the "
                "training rows; their order is shuffled, and neither side reads the features of the other"
            )
        kept = [partition.gap for partition in partitions if not partition.gap.is_waived]
        if (worst := max(kept, key=lambda gap: gap.share, default=NO_GAP)).share > NOTABLE_LOSS:
            yield (
                f"split: up to {worst.rows:,} of {worst.out_of:,} training rows ({worst.share:.0%}) are lost to the "
                "gap around the test rows; fewer, longer test stretches lose less, and whole runs none"
            )


def _check_alike(subjects: dict[str, Subject], layout: Layout) -> None:
    if len(trs := {rows.run.tr for rows in layout.runs}) > 1:
        raise InputError(
            f"subject {some(subjects)}: the runs have TRs of {some(sorted(trs))} s; one model needs one TR"
        )
    first, *others = subjects
    if different := [name for name in others if not subjects[name].shares_targets(subjects[first])]:
        raise InputError(
            f"subject {some(different)} has other targets than {first}; to fit across subjects, use one atlas for all"
        )
