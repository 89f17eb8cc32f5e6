"""A job's expansion into fits: model × variation × subjects × fold × seed, and the ensembles of those."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from boldcast.errors import InputError, Problems, suggest
from boldcast.evaluation.variance import needed_subsets
from boldcast.features.catalogue import Entries
from boldcast.features.extractor import Extractor
from boldcast.job.cohorts import Cohort, Cohorts
from boldcast.job.fit import Fit, inputs_key, reach_of
from boldcast.job.inputs import Inputs
from boldcast.job.schema import BASE, ModelEntry, Variation
from boldcast.models.decoders.decoder import DecoderModel
from boldcast.models.ensemble import Ensemble

MOST_FITS = 100_000
SUBSET = "features="  # how `vary` labels a change of features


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
                for label, variation in _subsets(entry, inputs).items():
                    firsts = _first_seeds(name, label, variation, inputs, cohorts, problems)
                    fits += [fit for fit in firsts if fit.partition.test.any()]
            if len(fits) > MOST_FITS:
                raise InputError(f"models.{name}: over {MOST_FITS:,} fits; use fewer seeds, folds or variations")
    if problems:
        raise InputError(*problems, *cohorts.copy_notes)  # which may be why too little is left to split
    singles = [fit for fit in fits if not fit.members and fit.variation == BASE]
    for name, entry in ensembles.items():
        for label, model in _ensembles(entry).items():
            with problems.collect(f"{job.label}: models.{name}.members"):
                fits += _combine(name, label, model, _chosen(model, singles), label == BASE)
    problems.raise_any()
    for key, is_asked in (("analyses: attribution", "attribution" in job.analyses), ("distractors", job.distractors)):
        if is_asked and not any(fit.decodes for fit in fits):
            raise InputError(f"{job.label}: {key}: this is for decoders, and the job has none; add one, or remove it")
    inputs.notes += [*cohorts.split_notes(), *_idle_analyses(job.analyses, fits)]
    inputs.notes[:] = dict.fromkeys(inputs.notes)
    return fits


def is_subset(variation: str) -> bool:
    return variation.startswith(SUBSET)


def recorded_features(extractors: Mapping[str, Extractor]) -> list[str]:
    """Those measured during the runs, such as a pulse, if there are also some that describe the stimulus."""
    names = [name for name, extractor in extractors.items() if extractor.reads == "signal"]
    return names if len(names) < len(extractors) else []


def _subsets(entry: ModelEntry, inputs: Inputs) -> dict[str, Variation]:
    """The variations that `partition` needs, and that `vary` does not already give."""
    base = entry.variations[BASE]
    if "partition" not in inputs.job.analyses or isinstance(base.model, DecoderModel):
        return {}
    nuisance = recorded_features({name: inputs.job.features[name] for name in base.sources})
    given = [set(variation.sources) for label, variation in entry.variations.items() if is_subset(label)]
    return {
        SUBSET + "+".join(names): _with_features(base, names)
        for names in [*needed_subsets(list(base.sources)), nuisance]
        if names and set(names) not in given
    }


def _with_features(variation: Variation, names: Sequence[str]) -> Variation:
    model = variation.model.model_copy(update={"features": list(names)})
    sources = {name: variation.sources.get(name, name) for name in names}
    return Variation(model, sources, tuple(_with_features(fold, names) for fold in variation.folds))


def _idle_analyses(analyses: Sequence[str], fits: Sequence[Fit]) -> list[str]:
    encoders = [fit for fit in fits if not fit.decodes]
    trained = {(fit.name, fit.variation) for fit in fits if fit.seed and not fit.model.is_closed_form}
    fixed = {(fit.name, fit.variation) for fit in fits if fit.model.is_closed_form and not fit.members}
    needs = {
        "significance": (bool(encoders), "an encoder"),
        "ceiling": (bool(encoders), "an encoder"),
        "partition": (any(len(fit.extractors) > 1 for fit in encoders), "an encoder with two features or more"),
        "aso": (
            bool(trained) and len(trained | fixed) > 1,
            "two models, with `seeds` above 1 for those that are trained",
        ),
    }
    return [
        f"{name} is left out: it needs {what}" for name, (met, what) in needs.items() if name in analyses and not met
    ]


def _ensembles(entry: ModelEntry) -> dict[str, Ensemble]:
    return {label: each.model for label, each in entry.variations.items() if isinstance(each.model, Ensemble)}


def _experiment(
    name: str, entry: ModelEntry, is_member: bool, inputs: Inputs, cohorts: Cohorts, problems: Problems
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
    if variation.folds:
        if len(variation.folds) != (count := inputs.job.split.fold_count):
            raise InputError(f"models.{name}.by_fold: give one entry for each of the {count} folds, or remove the key")
        for fold, own in enumerate(variation.folds):
            yield from (fit for fit in _first_seeds(name, label, own, inputs, cohorts, problems) if fit.fold == fold)
        return
    extractors = {feature: inputs.job.features[source] for feature, source in variation.sources.items()}
    entries = {feature: inputs.catalogue.features[source] for feature, source in variation.sources.items()}
    span = fmean(max(extractor.spacing, extractor.look_back) for extractor in extractors.values())
    for cohort in cohorts.of(variation.model):
        model = variation.model.for_design(replace(cohort.size, span=span))
        reach = reach_of(model, extractors, cohort)
        candidates = cohorts.candidates(cohort) if isinstance(model, DecoderModel) else {}
        key = inputs_key(model, extractors, entries, cohort, {at: cohorts.transcript_keys[at] for at in candidates})
        for fold in range(inputs.job.split.fold_count):
            with problems.collect(inputs.job.label):
                partition = cohorts.partition(cohort, fold, reach, model)
                yield Fit(
                    name, label, fold, 0, model, extractors, entries, cohort, partition, key, candidates, inputs.store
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
        extractors, entries, renamed = _joint_features(members)
        fitted = [fit.model.model_dump(mode="json") for fit in members]
        yield replace(
            members[0],
            name=name,
            variation=label,
            model=model.model_copy(update={"fitted": fitted, "renamed": renamed, "features": list(extractors)}),
            extractors=extractors,
            entries=entries,
            is_registered=registers and members[0].fold == 0,
            is_member=False,
            members=tuple(members),
        )


def _joint_features(members: Sequence[Fit]) -> tuple[dict[str, Extractor], dict[str, Entries], list[dict[str, str]]]:
    """Where members differ in a feature, as `by_fold` lets them, a later one's is named after it as `text.linear`."""
    extractors, entries, renamed = dict[str, Extractor](), dict[str, Entries](), []
    for fit in members:
        differing = [name for name, each in fit.extractors.items() if extractors.get(name, each) != each]
        renamed.append(own := {name: f"{name}.{fit.name}" for name in differing})
        extractors |= {own.get(name, name): each for name, each in fit.extractors.items()}
        entries |= {own.get(name, name): each for name, each in fit.entries.items()}
    return extractors, entries, renamed
