"""The variance that an encoder's features explain alone and together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from boldcast.analyses.analysis import Analysed, Analysis
from boldcast.analyses.comparisons import recorded_features
from boldcast.analyses.tables import labelled
from boldcast.evaluation.variance import Subset, needed_subsets, variance_parts
from boldcast.fitting.result import FitResult
from boldcast.job.changes import BASE, Change
from boldcast.job.fit import Fit
from boldcast.job.schema import Job, ModelEntry, Variation
from boldcast.models.decoders.decoder import DecoderModel

FEATURES = "features"  # the option of a model that names its features


class VariancePartition(Analysis):
    """Fits each encoder again on subsets of its features, and adds the table `partition`."""

    name = "partition"
    tables = ("partition",)

    def lacks(self, fits: Sequence[Fit]) -> str | None:
        has_several = any(len(fit.extractors) > 1 for fit in fits if not fit.decodes)
        return None if has_several else "an encoder with two features or more"

    def further_variations(self, entry: ModelEntry, job: Job) -> list[Variation]:
        """Return the subsets of features that `vary` does not already give."""
        base = entry.variations[BASE]
        if isinstance(base.model, DecoderModel):
            return []
        nuisance = recorded_features({name: job.features[name] for name in base.sources})
        given = [set(each.sources) for each in entry.variations.values() if each.change.key == FEATURES]
        subsets = dict.fromkeys([*needed_subsets(list(base.sources)), tuple(nuisance)])
        return [_with_features(base, list(names)) for names in subsets if names and set(names) not in given]

    def add_to(self, analysed: Analysed, stored: Sequence[Any]) -> None:
        analysed.tables["partition"] = _table(analysed.results)


def _with_features(variation: Variation, names: list[str]) -> Variation:
    model = variation.model.model_copy(update={FEATURES: names})
    sources = {name: variation.sources.get(name, name) for name in names}
    folds = tuple(_with_features(fold, names) for fold in variation.folds)
    return Variation(model, sources, folds, Change.of(FEATURES, names))


def _scored(results: Mapping[Fit, FitResult]) -> Iterator[tuple[Fit, str, FitResult]]:
    return ((fit, subject, result) for fit, result in results.items() for subject in result.scores)


def _table(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Divide the variance of each encoder as written, in the folds and seeds where all its subsets finished."""
    scores: dict[tuple[str, str, int, int], dict[Subset, np.ndarray]] = {}
    for fit, subject, result in _scored(results):
        if not fit.members and (fit.change.is_base or fit.change.key == FEATURES):
            by_subset = scores.setdefault((fit.name, subject, fit.fold, fit.seed), {})
            by_subset.setdefault(frozenset(fit.extractors), result.scores[subject])
    tables = []
    for fit, subject, _ in _scored(results):
        features, r = list(fit.extractors), scores.get((fit.name, subject, fit.fold, fit.seed), {})
        needed = needed_subsets(features)
        if fit.change.is_base and needed and all(frozenset(subset) in r for subset in needed):
            labels = {"subject": subject, "target": pl.Series(fit.cohort.subjects[subject].targets)}
            tables += [
                labelled(fit, pl.DataFrame(labels | {"part": part, "variance": variance})).fill_nan(None)
                for part, variance in variance_parts(features, r).items()
            ]
    return pl.concat(tables or [pl.DataFrame()])
