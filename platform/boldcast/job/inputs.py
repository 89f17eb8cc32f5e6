"""Everything that a job reads, found and checked before any work starts."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from boldcast.errors import InputError, Problems, some
from boldcast.evaluation.splits import matching
from boldcast.features.catalogue import Catalogue, build_catalogue
from boldcast.job.schema import Job, JobSource, read_job
from boldcast.study.bold import PreparedBold, prepare_bold
from boldcast.study.clock import Run, Stimulus, Study

if TYPE_CHECKING:
    from boldcast.study.brain.geometry import Geometry


@dataclass
class Subject:
    """One subject's runs that have usable BOLD."""

    bold: dict[Run, PreparedBold]
    targets: list[str]
    usable: np.ndarray  # the targets that vary, and are not NaN, in every one of those runs


@dataclass
class Inputs:
    job: Job  # with each feature's step and model revision filled in
    study: Study
    catalogue: Catalogue
    subjects: dict[str, Subject] = field(default_factory=dict)
    distractors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def geometry(self, subject: str) -> "Geometry | None":
        """Where the subject's targets lie, if that is known."""
        return None


def gather_inputs(source: JobSource, overrides: Iterable[str] = (), needs_bold: bool = True) -> Inputs:
    """Raises one `InputError` with every mistake that can be found."""
    problems = Problems()
    job = read_job(source, overrides, problems)
    study = None
    with problems.collect(job.label):
        study = job.study and job.study.read(problems, needs_bold)
    if not study:
        raise InputError(*problems)
    if needs_bold:
        if not job.models and not problems:
            problems.append(f"{job.label}: models: none given; add one, or use `boldcast extract` for features alone")
        with problems.collect(job.label):
            job.split.check_names(study)
    pin_features(job, study, problems)
    inputs = Inputs(job, study, build_catalogue(job.features, _with_files(study), study.root, problems))
    if needs_bold:
        _gather_bold(inputs, problems)
        inputs.distractors = _distractors(job, study, problems)
    if problems:
        raise InputError(*problems, *inputs.catalogue.corrupt)
    _check_tracks(inputs, needs_bold)
    return inputs


def pin_features(job: Job, study: Study, problems: Problems) -> None:
    """Fill in steps and revisions. A feature for which that fails is dropped."""
    spacing = min((run.tr * job.bold.average for run in study.runs if 0.01 <= run.tr <= 30), default=None)
    features, job.features = job.features, {}
    for name, feature in features.items():
        with problems.collect(f"{job.label}: features.{name}"):
            if step := feature.step or spacing:
                job.features[name] = feature.model_copy(update={"step": round(step, 9)}).pinned(job.folder)
            elif not study.runs and not problems:
                raise InputError("step: there is no runs.tsv to take the TR from; give the step in seconds")


def _distractors(job: Job, study: Study, problems: Problems) -> list[str]:
    presented = {
        study.stimuli[at.stimulus].group for run in study.runs for at in run.placements if at.stimulus in study.stimuli
    }
    unseen = [name for name, stimulus in study.stimuli.items() if stimulus.group not in presented]
    for pattern in job.distractors:
        if not matching(unseen, [pattern]):
            problems.append(
                f"{job.label}: distractors: '{pattern}' matches no unseen stimulus; list those in stimuli.tsv only"
            )
    return matching(unseen, job.distractors)


def _with_files(study: Study) -> dict[str, Stimulus]:
    """The stimuli without their missing files, which the reader has reported."""
    return {
        name: replace(stimulus, tracks={track: path for track, path in stimulus.tracks.items() if path.is_file()})
        for name, stimulus in study.stimuli.items()
    }


def _check_tracks(inputs: Inputs, needs_bold: bool) -> None:
    job, problems = inputs.job, Problems()
    used = {
        name for entry in job.models.values() for each in entry.variations.values() for name in each.sources.values()
    }
    for name, entries in inputs.catalogue.features.items():
        feature = job.features[name]
        lacking = [
            stimulus.name
            for stimulus in inputs.study.stimuli.values()
            if stimulus.name in inputs.catalogue.durations
            and stimulus.name not in entries
            and stimulus.is_recording == (feature.reads == "signal")
        ]
        if not entries and not inputs.catalogue.corrupt and (feature.track or (needs_bold and name in used)):
            problems.append(
                f"{job.label}: features.{name}: no stimulus has a {feature.needs} track; add one, or drop the feature"
            )
        elif lacking:
            inputs.notes.append(f"feature {name} is absent from {some(lacking)}: no {feature.needs} track")
    problems.raise_any()


def _gather_bold(inputs: Inputs, problems: Problems) -> None:
    def prepare(run: Run) -> PreparedBold | None:
        with problems.collect(str(run)):
            return prepare_bold(run.bold, inputs.job.bold) if run.bold and run.bold.is_file() else None
        return None

    by_subject: dict[str, dict[Run, PreparedBold]] = {}
    with ThreadPoolExecutor(2) as threads:
        for run, bold in zip(inputs.study.runs, threads.map(prepare, inputs.study.runs), strict=True):
            if bold:
                by_subject.setdefault(run.subject, {})[run] = bold
    for name, runs in by_subject.items():
        with problems.collect():
            if subject := _subject(name, runs, inputs.notes):
                inputs.subjects[name] = subject
    if not inputs.subjects and not problems:
        problems.append(f"{inputs.study.root}: no run has BOLD with a target that varies; check the bold column")


def _subject(name: str, runs: dict[Run, PreparedBold], notes: list[str]) -> Subject | None:
    first = next(iter(runs))
    targets = runs[first].targets
    for run, bold in runs.items():
        if bold.targets != targets:
            raise InputError(
                f"{run.bold} has {len(bold.targets)} targets ({some(bold.targets, 3)}), but {first.bold} has "
                f"{len(targets)} ({some(targets, 3)}); give a subject the same columns, in one order, in every run"
            )
    alive = {run: bold for run, bold in runs.items() if bold.usable_targets.any()}
    usable = np.all([bold.usable_targets for bold in alive.values()], axis=0) & bool(alive)
    if not usable.any():
        notes.append(f"subject {name} is left out: every target is constant or NaN")
        return None
    notes += [f"{run} is left out: every target is constant or NaN" for run in runs if run not in alive]
    if not usable.all():
        notes.append(f"subject {name}: constant or NaN targets are left out: {some(np.array(targets)[~usable])}")
    return Subject(alive, targets, usable)
