"""A job's expansion into fits: model × variation × subjects × fold × seed."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from boldcast import storage
from boldcast.errors import InputError, Problems, some
from boldcast.evaluation.layout import Layout, place_rows, stimulus_groups
from boldcast.evaluation.splits import Partition, time_spans
from boldcast.features.catalogue import Entries
from boldcast.features.extractor import Extractor
from boldcast.job.inputs import Inputs, Subject
from boldcast.job.schema import BASE, Experiment
from boldcast.models.model import Amount, Model
from boldcast.study.bold import BoldRecipe
from boldcast.study.clock import Stimulus

VERSION = 1  # of the fitting and scoring code that all models share
MOST_FITS = 100_000


@dataclass(frozen=True, eq=False)
class Cohort:
    """The subjects of a fit, and their runs."""

    subjects: dict[str, Subject]
    layout: Layout
    recipe: BoldRecipe
    stimuli: dict[str, Stimulus]

    @property
    def spacing(self) -> float:
        return self.layout.runs[0].spacing

    @cached_property
    def timing_key(self) -> str:
        """Equal for cohorts that differ only in their BOLD."""
        return storage.key_of(
            [
                (
                    [(at.stimulus, at.onset) for at in rows.run.placements],
                    rows.run.start,
                    rows.spacing,
                    _digest(rows.owner),
                )
                for rows in self.layout.runs
            ],
            [list(self.subjects).index(rows.run.subject) for rows in self.layout.runs],
        )

    @cached_property
    def key(self) -> str:
        bold = [self.subjects[rows.run.subject].bold[rows.run].path.name for rows in self.layout.runs]
        labels = [(rows.groups, rows.labels("condition")) for rows in self.layout.runs]
        return storage.key_of(self.timing_key, list(self.subjects), bold, labels)

    @cached_property
    def placed(self) -> list[str]:
        return sorted({at.stimulus for rows in self.layout.runs for at in rows.run.placements})


@dataclass(frozen=True, eq=False)
class Fit:
    name: str
    variation: str
    fold: int
    seed: int
    model: Model
    extractors: dict[str, Extractor]
    entries: dict[str, Entries]
    cohort: Cohort
    partition: Partition
    design_key: str  # equal for fits that differ only in their BOLD and seed
    is_registered: bool
    home: Path = field(default_factory=storage.home)  # the driver's; a cluster's workers have their own environment

    def __str__(self) -> str:
        variation = "" if self.variation == BASE else f" ({self.variation})"
        return f"{self.name}{variation}, subject {some(self.cohort.subjects, 3)}, fold {self.fold}, seed {self.seed}"

    @cached_property
    def key(self) -> str:
        return storage.key_of(self.design_key, self.cohort.key, 0 if self.model.is_closed_form else self.seed)

    @property
    def folder(self) -> Path:
        return self.home / "fits" / self.key


def make_plan(inputs: Inputs) -> list[Fit]:
    planner, problems = _Planner(inputs), Problems()
    fits = []
    for name, experiment in inputs.job.models.items():
        with problems.collect(inputs.job.label):
            for fit in planner.fits(name, experiment, problems):
                fits.append(fit)
                if len(fits) > MOST_FITS:
                    raise InputError(f"models.{name}: over {MOST_FITS:,} fits; use fewer seeds, folds or variations")
    problems.raise_any()
    inputs.notes[:] = dict.fromkeys(inputs.notes)
    return fits


class _Planner:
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
        self.cohorts: dict[tuple[str, ...], Cohort] = {}
        self.partitions: dict[tuple[Cohort, int, float], tuple[Partition, str]] = {}

    def fits(self, name: str, experiment: Experiment, problems: Problems) -> Iterator[Fit]:
        catalogue, label = self.inputs.catalogue, self.inputs.job.label
        for variation_name, variation in experiment.variations.items():
            extractors = {feature: self.inputs.job.features[source] for feature, source in variation.sources.items()}
            entries = {feature: catalogue.features[source] for feature, source in variation.sources.items()}
            scored = self.split.tests_nothing
            for cohort in self._cohorts(variation.model):
                amount = Amount(max(1, int(cohort.layout.inside.sum())), len(cohort.subjects), cohort.spacing)
                model = variation.model.sized(amount)
                reach = model.reach(cohort.spacing) + max(extractor.look_back for extractor in extractors.values())
                features = [
                    (
                        feature,
                        extractors[feature].identity(),
                        [found[at].key if at in found else None for at in cohort.placed],
                    )
                    for feature, found in entries.items()
                ]
                inputs_key = storage.key_of(VERSION, model.identity(), features, cohort.timing_key)
                for fold in range(self.split.fold_count):
                    with problems.collect(label):
                        partition, partition_key = self._partition(cohort, fold, reach, model)
                        key = storage.key_of(inputs_key, partition_key)
                        scored |= bool(partition.test.any())
                        for seed in range(experiment.repeats.seeds):
                            is_first = (variation_name, fold, seed) == (BASE, 0, 0)
                            if is_first or partition.test.any():
                                yield Fit(
                                    name,
                                    variation_name,
                                    fold,
                                    seed,
                                    model,
                                    extractors,
                                    entries,
                                    cohort,
                                    partition,
                                    key,
                                    is_first,
                                )
            if not scored and not problems:
                raise InputError("split: no subject has test rows; name stimuli that were presented, or use `test: []`")

    def _cohorts(self, model: Model) -> list[Cohort]:
        together = model.subjects == "pooled" or self.split.by == "subject"
        groups = [tuple(self.rows)] if together else [(name,) for name in self.rows]
        for names in groups:
            if names not in self.cohorts:
                subjects = {name: self.inputs.subjects[name] for name in names}
                layout = Layout([rows for name in names for rows in self.rows[name]])
                _check_alike(subjects, layout)
                self.cohorts[names] = Cohort(subjects, layout, self.inputs.job.bold, self.inputs.study.stimuli)
        # A subject whose every row is excluded has nothing to fit.
        return [self.cohorts[names] for names in groups if not self.split.excludes_all(self.cohorts[names].layout)]

    def _partition(self, cohort: Cohort, fold: int, reach: float, model: Model) -> tuple[Partition, str]:
        if (cohort, fold, reach) not in self.partitions:
            partition = self.split.partition(cohort.layout, fold, reach, self.spans)
            holdouts = filter(None, [partition.validation, *partition.inner_folds])
            masks = [partition.train, partition.test, *(mask for each in holdouts for mask in (each.held, each.rest))]
            self.partitions[cohort, fold, reach] = partition, _digest(np.packbits(masks))
        partition, key = self.partitions[cohort, fold, reach]
        where = f"subject {some(cohort.subjects)}" + (f", fold {fold}" if self.split.folds else "")
        if partition.train.sum() < 2:
            raise InputError(f"split: {where} has no training rows; test on less, or check onset, start and tr")
        if model.needs_holdout and not (partition.inner_folds if model.is_closed_form else partition.validation):
            raise InputError(
                f"split: {where} has no validation rows apart from its training rows; give it more, or a shorter gap"
            )
        if not partition.test.any() and not self.split.tests_nothing:
            self.inputs.notes.append(f"{where} has no test rows, and is not scored")
        if partition.removed_groups:
            self.inputs.notes.append(
                f"{where}: {some(partition.removed_groups)} is in the test sessions, so not trained on"
            )
        return partition, key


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


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()
