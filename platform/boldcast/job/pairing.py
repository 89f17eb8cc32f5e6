"""Pairing run with run and subject with subject, so that one target is one place or one name throughout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from boldcast.errors import InputError, Problems
from boldcast.job.analyses import requirements_of
from boldcast.job.schema import Job
from boldcast.study.arrays import numbered
from boldcast.study.bold_files import Header
from boldcast.study.brain.space import INDIVIDUAL, SCANNER, Space
from boldcast.study.clock import BoldSource, Run, Study
from boldcast.study.names import name_difference, order_of
from boldcast.study.recipe import BoldRecipe

ONE_GRID = "resample them to one grid, or take parcels with bold.atlas"
ONE_TEMPLATE = "take them all in one template, such as fMRIPrep's MNI152NLin2009cAsym"


@dataclass(frozen=True)
class Recording:
    """One run's BOLD file, with its header and the space of its targets."""

    source: BoldSource
    header: Header
    space: Space  # of its targets

    @staticmethod
    def of(run: Run, header: Header, recipe: BoldRecipe) -> Recording:
        """Describe a run's BOLD as the recipe will read it."""
        assert run.bold
        space = header.space.without_places if recipe.has_parcels else header.space
        if recipe.assume_same_space:  # the template stays only where maps need it
            space = space.model_copy(update={"template": "", "subject": ""}) if space.template in INDIVIDUAL else space
        elif space.template in INDIVIDUAL and space.template != SCANNER:
            space = space.model_copy(update={"subject": space.subject or run.subject})
        return Recording(run.bold, header, space)

    @property
    def names(self) -> Sequence[str]:
        """The names of its columns, or their numbers if they have none."""
        return self.header.names or numbered(self.header.columns)


def pair_runs(study: Study, headers: Mapping[BoldSource, Header], job: Job, problems: Problems) -> Study:
    """Return the study with each run's BOLD set to the space and order of columns that it is read into.

    Those are the ones of its subject's first run. If the job compares subjects, they are the ones of the first subject
    who has the same targets.
    """
    recipe, by_subject = job.bold, dict[str, list[Recording]]()
    for run in study.runs:
        if run.bold and run.bold in headers:
            by_subject.setdefault(run.subject, []).append(Recording.of(run, headers[run.bold], recipe))
    for name, own in by_subject.items():
        with problems.collect(f"subject {name}"):
            _require_one_template(own, recipe, "give a subject's runs in one space")
            for recording in own[1:]:
                if mistake := _mismatch(recording, own[0], recipe, ONE_GRID):
                    raise InputError(mistake)
    everyone = [recording for own in by_subject.values() for recording in own]
    firsts = {name: own[0] for name, own in by_subject.items()}
    with problems.collect(job.label):
        if recipe.files and not problems:
            placed = [each for each in everyone if each.header.space.kind != "table"]
            _require_one_template(placed, recipe, f"one atlas or mask cannot fit both, so {ONE_TEMPLATE}")
        if _pools(job) and not problems:
            _require_one_template(everyone, recipe, f"to fit across subjects, {ONE_TEMPLATE}")
        if _pools(job) or any(analysis.compares_subjects for analysis in requirements_of(job)):
            firsts = _shared_references(firsts, recipe, must_share=_pools(job) and not problems)
    paired = {
        (name, each.source): _paired(each, firsts[name], recipe) for name, own in by_subject.items() for each in own
    }
    runs = [replace(run, bold=paired.get((run.subject, run.bold), run.bold)) if run.bold else run for run in study.runs]
    return replace(study, runs=tuple(runs))


def _pools(job: Job) -> bool:
    variations = [
        each for entry in job.models.values() for whole in entry.variations.values() for each in (whole, *whole.folds)
    ]
    return job.split.by == "subject" or any(each.model.subjects == "pooled" for each in variations)


def _require_one_template(recordings: Sequence[Recording], recipe: BoldRecipe, remedy: str) -> None:
    """Every two are compared, since one whose template is not known conflicts with neither of two that differ."""
    distinct = {each.space.without_places: each.source for each in reversed(recordings)}
    for (space, source), (other, other_source) in combinations(distinct.items(), 2):
        if conflict := space.conflict(other, recipe.assume_same_space):
            raise InputError(conflict.message(source, other_source, remedy))


def _shared_references(firsts: Mapping[str, Recording], recipe: BoldRecipe, must_share: bool) -> dict[str, Recording]:
    references: list[Recording] = []
    shared = {}
    for name, own in firsts.items():
        reference = next((each for each in references if not _mismatch(own, each, recipe, "")), None)
        if not reference and references and must_share:
            raise InputError(str(_mismatch(own, references[0], recipe, f"to fit across subjects, {ONE_GRID}")))
        references += [] if reference else [own]
        shared[name] = reference or own
    return shared


def _mismatch(own: Recording, reference: Recording, recipe: BoldRecipe, remedy: str) -> str | None:
    """Why one cannot be read into the columns of the other."""
    if conflict := own.space.column_conflict(reference.space, recipe.assume_same_space):
        return conflict.message(own.source, reference.source, remedy)
    names, wanted = own.header.names, reference.header.names
    if not (names and wanted) or names == wanted:
        return None
    if (order := order_of(names, wanted)) is None:
        return (
            f"{own.source} {name_difference(names, wanted)}, unlike {reference.source}, and so has other targets; give "
            "them the same named columns, in any order"
        )
    if recipe.atlas and order != sorted(order) and not _atlas_knows(wanted, recipe):
        return (
            f"{own.source} and {reference.source} have their columns in different orders, and the atlas does not know "
            "their names; put the columns in the order of its labels, or name them in bold.labels"
        )
    return None


def _atlas_knows(names: Sequence[str], recipe: BoldRecipe) -> bool:
    from boldcast.study.brain.atlases import read_atlas
    from boldcast.study.brain.parcel_tables import columns_by_name

    return bool(columns_by_name(names, read_atlas(recipe.atlas, recipe.assume_same_space), recipe.labels))


def _paired(own: Recording, reference: Recording, recipe: BoldRecipe) -> BoldSource:
    is_placed = own.space.kind == reference.space.kind != "table"
    # It keeps its own template unless it has none, or that is assumed to be the other's.
    origin = own.space if own.space.template and not recipe.assume_same_space else reference.space
    space = (reference if is_placed else own).space.model_copy(
        update={"template": origin.template, "subject": origin.subject}
    )
    is_moved = own.header.names != reference.header.names and order_of(own.names, reference.names) is not None
    return replace(own.source, space=space, columns=tuple(reference.names) if is_moved else ())
