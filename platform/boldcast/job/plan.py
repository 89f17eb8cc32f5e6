"""A job's expansion into fits: model × variation × subjects × fold × seed, and the ensembles of those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from boldcast import storage
from boldcast.errors import InputError, Problems, suggest
from boldcast.job.cohorts import Cohort, Cohorts
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.schema import BASE, Experiment, Variation
from boldcast.models.ensemble import Ensemble

VERSION = 2  # of the fitting and scoring code that all models share
MOST_FITS = 100_000


def make_plan(inputs: Inputs) -> list[Fit]:
    """Ensembles come after their members."""
    job, cohorts, problems = inputs.job, Cohorts(inputs), Problems()
    ensembles = {
        name: entry for name, entry in job.models.items() if isinstance(entry.variations[BASE].model, Ensemble)
    }
    members = {name for entry in ensembles.values() for model in _ensembles(entry).values() for name in model.members}
    fits: list[Fit] = []
    for name, entry in job.models.items():
        with problems.collect(job.label):
            if name not in ensembles:
                fits += _experiment(name, entry, name in members, inputs, cohorts, problems)
            if len(fits) > MOST_FITS:
                raise InputError(f"models.{name}: over {MOST_FITS:,} fits; use fewer seeds, folds or variations")
    problems.raise_any()
    singles = [fit for fit in fits if not fit.members and fit.variation == BASE]
    for name, entry in ensembles.items():
        for label, model in _ensembles(entry).items():
            with problems.collect(f"{job.label}: models.{name}.members"):
                fits += _combine(name, label, model, _chosen(model, singles), label == BASE)
    problems.raise_any()
    for key in ("analyses", "distractors"):
        if getattr(job, key) and not any(fit.decodes for fit in fits):
            raise InputError(
                f"{job.label}: {key}: this is for decoders, and the job has none; add one, or remove the key"
            )
    inputs.notes[:] = dict.fromkeys(inputs.notes)
    return fits


def _ensembles(entry: Experiment) -> dict[str, Ensemble]:
    return {label: each.model for label, each in entry.variations.items() if isinstance(each.model, Ensemble)}


def _experiment(
    name: str, entry: Experiment, is_member: bool, inputs: Inputs, cohorts: Cohorts, problems: Problems
) -> Iterator[Fit]:
    repeats = entry.repeats
    for label, variation in entry.variations.items():
        fits = []
        for first in _first_seeds(name, label, variation, inputs, cohorts, problems):
            is_first = (label, first.fold) == (BASE, 0)
            joins = repeats.ensemble or (is_member and label == BASE)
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
                yield from _combine(
                    name, "ensemble" if label == BASE else f"{label}, ensemble", model, fits, label == BASE
                )


def _first_seeds(
    name: str, label: str, variation: Variation, inputs: Inputs, cohorts: Cohorts, problems: Problems
) -> Iterator[Fit]:
    extractors = {feature: inputs.job.features[source] for feature, source in variation.sources.items()}
    entries = {feature: inputs.catalogue.features[source] for feature, source in variation.sources.items()}
    span = fmean(max(extractor.spacing, extractor.look_back) for extractor in extractors.values())
    for cohort in cohorts.of(variation.model):
        model = variation.model.sized(replace(cohort.amount, span=span))
        reach = model.reach(cohort.spacing) + max(extractor.look_back for extractor in extractors.values())
        features = [
            (feature, extractors[feature].identity(), [found[at].key if at in found else None for at in cohort.placed])
            for feature, found in entries.items()
        ]
        inputs_key = storage.key_of(VERSION, model.identity(), features, cohort.timing_key)
        for fold in range(inputs.job.split.fold_count):
            with problems.collect(inputs.job.label):
                partition, partition_key = cohorts.partition(cohort, fold, reach, model)
                key = storage.key_of(inputs_key, partition_key)
                yield Fit(name, label, fold, 0, model, extractors, entries, cohort, partition, key)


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


def _combine(name: str, label: str, model: Ensemble, fits: Sequence[Fit], registers: bool) -> Iterator[Fit]:
    """An ensemble for each cohort and fold of `fits`."""
    groups: dict[tuple[Cohort, int], list[Fit]] = {}
    for fit in fits:
        if fit.decodes and fit.name != name:
            raise InputError(f"'{fit.name}' is a decoder; give it `seeds` and `ensemble: true` instead")
        if not (fit.decodes or fit.partition.validation):
            raise InputError(f"{fit} has no validation rows to be weighted by; add data, or lower `gap`")
        groups.setdefault((fit.cohort, fit.fold), []).append(fit)
    for members in groups.values():
        extractors = {feature: each for fit in members for feature, each in fit.extractors.items()}
        fitted = [fit.model.model_dump(mode="json") for fit in members]
        yield replace(
            members[0],
            name=name,
            variation=label,
            model=model.model_copy(update={"fitted": fitted, "features": list(extractors)}),
            extractors=extractors,
            entries={feature: each for fit in members for feature, each in fit.entries.items()},
            design_key=storage.key_of(VERSION, model.temperature, [fit.key for fit in members]),
            is_registered=registers and members[0].fold == 0,
            is_member=False,
            members=tuple(members),
        )
