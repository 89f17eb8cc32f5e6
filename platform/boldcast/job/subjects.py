"""Each subject's BOLD: checked by its headers first, and then as it is once prepared."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boldcast.errors import InputError, Problems, some
from boldcast.job.notes import Note
from boldcast.store.facts import Facts
from boldcast.store.home import Store
from boldcast.study.bold import PreparedBold, cache_path, check_confounds, find_prepared, prepare_bold
from boldcast.study.bold_files import Header, count_targets, read_header
from boldcast.study.brain.space import Space
from boldcast.study.clock import LONGEST, BoldSource, Run, Study
from boldcast.study.recipe import FEWEST_ROWS, BoldRecipe
from boldcast.work import Failure, Work, Worker

MOST_NAMED = 30
VALUES_A_SECOND = 1.5e7


@dataclass
class Subject:
    """One subject's runs that have usable BOLD."""

    bold: dict[Run, PreparedBold]
    targets: list[str]
    usable: np.ndarray  # the targets that vary, and are not NaN, in every one of those runs
    space: Space = field(default_factory=Space)  # of the targets

    def shares_targets(self, other: Subject) -> bool:
        """Return whether each target is the same in both. Voxel 3_4_5 of two subjects' own anatomies is not."""
        if self is other or self.targets != other.targets or self.space.conflict(other.space):
            return self is other
        return "table" in (self.space.kind, other.space.kind) or self.space.has_columns_of(other.space)


def common_space(subjects: Collection[Subject]) -> Space:
    """Return the space of subjects who share their targets. If there are several, it names none of them."""
    space = max((subject.space for subject in subjects), key=lambda space: len(space.template))
    return space if len(subjects) == 1 else space.model_copy(update={"subject": ""})


@dataclass(frozen=True)
class Preparation(Work):
    """The preparing of one run's BOLD."""

    source: BoldSource
    header: Header
    recipe: BoldRecipe
    store: Store

    uses_device = False

    def __str__(self) -> str:
        return str(self.source)

    @cached_property
    def key(self) -> str:
        # A file that was never hashed was never prepared, so its hashing can be left to a worker.
        return cache_path(self.source, self.recipe, self.store.estimating()).stem

    @property
    def is_done(self) -> bool:
        return bool(find_prepared(self.source, self.recipe, self.store.estimating()))

    def cost(self) -> float:
        return self.header.rows * self.header.columns / VALUES_A_SECOND

    def run(self, worker: Worker) -> None:
        prepare_bold(self.source, self.recipe, self.store)

    def failure(self, error: Exception) -> Failure:
        return Failure.of("" if isinstance(error, InputError) else self, error)


def read_headers(study: Study, recipe: BoldRecipe, facts: Facts, problems: Problems) -> dict[BoldSource, Header]:
    """Read and check the headers of the BOLD files that exist. The study's reader has reported the others."""
    headers = {}
    for run in study.runs:
        if run.bold and all(path.is_file() for path in run.bold.paths):
            with problems.collect(str(run)):
                header = read_header(run.bold, recipe.assume_same_space, facts)
                _check_header(run, header, recipe)
                check_confounds(run.bold, recipe)
                headers[run.bold] = header
    return headers


def _check_header(run: Run, header: Header, recipe: BoldRecipe) -> None:
    if header.tr and not header.agrees_with(run.tr):
        unit = " (milliseconds, it seems)" if header.tr > 100 else ""
        raise InputError(
            f"the TR is given as {run.tr:g} s, but the header of {run.bold} says {header.tr:g}{unit}; correct the one "
            "that is wrong"
        )
    if header.rows < FEWEST_ROWS * recipe.average:
        raise InputError(f"{run.bold} has only {header.rows} rows; it needs one row per volume and a column per target")
    if header.rows * run.tr > LONGEST:
        raise InputError(f"{run.bold} has {header.rows:,} rows, over 48 hours of them; is it transposed?")


def expected_bold(
    study: Study,
    recipe: BoldRecipe,
    headers: Mapping[BoldSource, Header],
    found: Mapping[BoldSource, PreparedBold],
    store: Store,
) -> dict[BoldSource, PreparedBold]:
    """Return what the prepared BOLD will be if all of it is usable, or `found` if that has every run."""
    if found.keys() >= headers.keys():
        return dict(found)
    expected, ids = {}, dict[tuple, list[str]]()
    for run in study.runs:
        if run.bold and (header := headers.get(run.bold)):
            if (key := (run.subject, header.columns)) not in ids:
                ids[key] = list(map(str, range(count_targets(run.bold, recipe, header))))
            path = cache_path(run.bold, recipe, store)
            expected[run.bold] = PreparedBold(
                path, ids[key], np.ones(len(ids[key]), bool), np.ones(header.rows // recipe.average, bool)
            )
    return expected


def gather_subjects(study: Study, prepared: Mapping[BoldSource, PreparedBold], notes: list[Note]) -> dict[str, Subject]:
    """Sort the prepared BOLD into subjects. What is left out as unusable is added to `notes`."""
    by_subject: dict[str, dict[Run, PreparedBold]] = {}
    for run in study.runs:
        if run.bold:
            by_subject.setdefault(run.subject, {})[run] = prepared[run.bold]
    subjects, problems = {}, Problems()
    for name, runs in by_subject.items():
        with problems.collect():
            if subject := _subject(name, runs, notes):
                subjects[name] = subject
    if not subjects and not problems:
        is_uncovered = any(bold.uncovered for bold in prepared.values())
        cover = ", and that the BOLD covers each region by the share in bold.coverage" * is_uncovered
        problems.append(f"{study.root}: no run has BOLD with a target that varies; check the bold column{cover}")
    problems.raise_any()
    return subjects


def _subject(name: str, runs: dict[Run, PreparedBold], notes: list[Note]) -> Subject | None:
    first = next(iter(runs))
    targets = runs[first].targets
    for run, bold in runs.items():
        if bold.targets != targets:
            raise InputError(
                f"{run.bold} has {len(bold.targets)} targets ({some(bold.targets, 3)}), but {first.bold} has "
                f"{len(targets)} ({some(targets, 3)}); give a subject the same columns in every run, "
                "and check that neither is transposed"
            )
    alive = {run: bold for run, bold in runs.items() if bold.usable_targets.any()}
    usable = np.all([bold.usable_targets for bold in alive.values()], axis=0) & bool(alive)
    if not usable.any():
        notes.append(Note("study", f"subject {name} is left out: every target is constant or NaN"))
        return None
    notes += [Note("study", f"{run} is left out: every target is constant or NaN") for run in runs if run not in alive]
    is_covered = np.ones(len(targets), bool)
    is_covered[[target for bold in alive.values() for target in bold.uncovered]] = False
    for why, is_lost in (("constant or NaN", ~usable & is_covered), ("too little covered by the BOLD", ~is_covered)):
        if is_lost.any():
            lost = some(np.array(targets)[is_lost], MOST_NAMED)
            notes.append(Note("study", f"subject {name}: {why}, and left out: target {lost}"))
    return Subject(alive, targets, usable, (first.bold and first.bold.space) or Space())
