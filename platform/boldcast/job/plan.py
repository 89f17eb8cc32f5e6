"""A job's expansion into fits: model × variation × subjects × fold × seed, and the ensembles of those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from boldcast.errors import InputError, Problems, suggest
from boldcast.features.catalogue import Entries
from boldcast.features.extractor import Extractor
from boldcast.job.analyses import requirements_of
from boldcast.job.changes import BASE, Change
from boldcast.job.cohorts import Cohort, Cohorts
from boldcast.job.fit import Fit, inputs_key, reach_of
from boldcast.job.inputs import Inputs
from boldcast.job.notes import Note
from boldcast.job.schema import ModelEntry, Variation
from boldcast.models.decoders.decoder import DecoderModel
from boldcast.models.ensemble import Ensemble

MOST_FITS = 100_000


def make_plan(inputs: Inputs) -> list[Fit]:
    """Return all of a job's fits, with ensembles after their members. Remarks are added to `inputs.notes`."""
    job, cohorts, problems = inputs.job, Cohorts(inputs), Problems()
    ensembles = {
        name: entry for name, entry in job.models.items() if isinstance(entry.variations[BASE].model, Ensemble)
    }
    members = {name for entry in ensembles.values() for model in _ensembles(entry).values() for name in model.members}
    analyses, fits = requirements_of(job), list[Fit]()
    for name, entry in job.models.items():
        with problems.collect(job.label):
            if name not in ensembles:
                fits += _model_fits(name, entry, name in members, inputs, cohorts, problems)
                further = {
                    each.change: each for analysis in analyses for each in analysis.further_variations(entry, job)
                }
                for change, variation in further.items():
                    firsts = _first_seeds(name, change, variation, inputs, cohorts, problems)
                    fits += [fit for fit in firsts if fit.partition.test.any()]
            if len(fits) > MOST_FITS:
                raise InputError(f"models.{name}: over {MOST_FITS:,} fits; use fewer seeds, folds or variations")
    if problems:
        raise InputError(*problems, *cohorts.copy_notes)  # which may be why too little is left to split
    singles = [fit for fit in fits if not fit.members and fit.change.is_base]
    for name, entry in ensembles.items():
        for change, model in _ensembles(entry).items():
            with problems.collect(f"{job.label}: models.{name}.members"):
                fits += _combine(name, change, model, _chosen(model, singles))
    problems.raise_any()
    inputs.notes += [Note("split", text) for text in cohorts.split_notes()]
    for analysis in analyses:
        if refusal := analysis.refusal(fits):
            raise InputError(f"{job.label}: {refusal}")
        if lacking := analysis.lacks(fits):
            inputs.notes.append(Note("analysis", f"{analysis.name} is left out: it needs {lacking}"))
    inputs.notes[:] = dict.fromkeys(inputs.notes)
    return fits


def _ensembles(entry: ModelEntry) -> dict[Change, Ensemble]:
    return {each.change: each.model for each in entry.variations.values() if isinstance(each.model, Ensemble)}


def _model_fits(
    name: str, entry: ModelEntry, is_member: bool, inputs: Inputs, cohorts: Cohorts, problems: Problems
) -> Iterator[Fit]:
    repeats = entry.repeats
    for variation in entry.variations.values():
        fits, change = [], variation.change
        for first in _first_seeds(name, change, variation, inputs, cohorts, problems):
            is_first = change.is_base and first.fold == 0
            joins = repeats.ensemble or (is_member and change.is_base)
            if is_first or first.partition.test.any():
                fits += [
                    replace(
                        first, seed=seed, is_member=joins, is_registered=is_first and not (seed or repeats.ensemble)
                    )
                    for seed in range(repeats.seeds)
                ]
        if not (inputs.job.split.tests_nothing or problems or any(fit.partition.test.any() for fit in fits)):
            raise InputError("split: no subject has test rows; name stimuli that were presented, or use `test: []`")
        yield from fits
        if repeats.ensemble:
            with problems.collect(f"{inputs.job.label}: models.{name}.ensemble"):
                model = Ensemble(kind="ensemble", members=[name])
                yield from _combine(name, replace(change, joins_seeds=True), model, fits)


def _first_seeds(
    name: str, change: Change, variation: Variation, inputs: Inputs, cohorts: Cohorts, problems: Problems
) -> Iterator[Fit]:
    if variation.folds:
        if len(variation.folds) != (count := inputs.job.split.fold_count):
            raise InputError(f"models.{name}.by_fold: give one entry for each of the {count} folds, or remove the key")
        for fold, own in enumerate(variation.folds):
            yield from (fit for fit in _first_seeds(name, change, own, inputs, cohorts, problems) if fit.fold == fold)
        return
    extractors = {feature: inputs.job.features[source] for feature, source in variation.sources.items()}
    entries = {feature: inputs.catalogue.features[source] for feature, source in variation.sources.items()}
    span = fmean(max(extractor.spacing, extractor.look_back) for extractor in extractors.values())
    for cohort in cohorts.of(variation.model):
        model = variation.model.sized(replace(cohort.size, span=span))
        reach = reach_of(model, extractors, cohort)
        candidates = cohorts.candidates(cohort) if isinstance(model, DecoderModel) else {}
        key = inputs_key(model, extractors, entries, cohort, {at: cohorts.transcript_keys[at] for at in candidates})
        for fold in range(inputs.job.split.fold_count):
            with problems.collect(inputs.job.label):
                partition = cohorts.partition(cohort, fold, reach, model)
                yield Fit(
                    name, change, fold, 0, model, extractors, entries, cohort, partition, key, candidates, inputs.store
                )


def _chosen(model: Ensemble, fits: Sequence[Fit]) -> list[Fit]:
    cohorts: dict[str, set[Cohort]] = {}
    for fit in fits:
        cohorts.setdefault(fit.name, set()).add(fit.cohort)
    for name in model.members:
        if name not in cohorts:
            raise InputError(f"'{name}' is not a model that can be a member; {suggest(name, cohorts)}")
        if cohorts[name] != cohorts[model.members[0]]:
            raise InputError(f"'{name}' and '{model.members[0]}' differ in `subjects`; pool all the members, or none")
    return [fit for fit in fits if fit.name in model.members]


def _combine(name: str, change: Change, model: Ensemble, fits: Sequence[Fit]) -> Iterator[Fit]:
    """Yield an ensemble for each cohort and fold of `fits`."""
    groups: dict[tuple[Cohort, int], list[Fit]] = {}
    for fit in fits:
        if fit.decodes and fit.name != name:
            raise InputError(f"'{fit.name}' is a decoder; give it `seeds` and `ensemble: true` instead")
        if not (fit.decodes or fit.partition.validation):
            raise InputError(f"{fit} has no validation rows to be weighted by; add data, or lower `gap`")
        groups.setdefault((fit.cohort, fit.fold), []).append(fit)
    for members in groups.values():
        extractors, entries, renamed = _joint_features(members)
        fitted = [fit.model.model_dump(mode="json") for fit in members]
        yield replace(
            members[0],
            name=name,
            change=change,
            model=model.model_copy(update={"fitted": fitted, "renamed": renamed, "features": list(extractors)}),
            extractors=extractors,
            entries=entries,
            is_registered=not change.key and members[0].fold == 0,
            is_member=False,
            members=tuple(members),
        )


def _joint_features(members: Sequence[Fit]) -> tuple[dict[str, Extractor], dict[str, Entries], list[dict[str, str]]]:
    """Merge the members' features. Where two differ, the later is named after its model, as `text.linear`."""
    extractors, entries, renamed = dict[str, Extractor](), dict[str, Entries](), []
    for fit in members:
        differing = [name for name, each in fit.extractors.items() if extractors.get(name, each) != each]
        renamed.append(own := {name: f"{name}.{fit.name}" for name in differing})
        extractors |= {own.get(name, name): each for name, each in fit.extractors.items()}
        entries |= {own.get(name, name): each for name, each in fit.entries.items()}
    return extractors, entries, renamed
