"""Decoding each test segment from all the subjects to whom it was presented."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch.nn.functional import normalize

from boldcast.analyses.analysis import Analysed, Analysis, refusal_without_decoder
from boldcast.analyses.stored import StoredTable
from boldcast.evaluation.retrieval import Chance, Queries, chance_metrics, retrieval_metrics
from boldcast.fitting.decoder_scores import load_queries, scored_samples
from boldcast.fitting.result import ALL, FitResult
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.models.data import Samples
from boldcast.models.samples import FeatureReader
from boldcast.store.keys import key_of

VERSION = 1
SUFFIX = "_together"
SAMPLES_A_SECOND = 2e4


class Together(Analysis):
    """Adds the metrics that end in `_together`, in which a candidate's score is its cosine summed over subjects."""

    name = "together"

    def refusal(self, fits: Sequence[Fit]) -> str | None:
        return refusal_without_decoder(f"analyses: {self.name}", fits)

    def lacks(self, fits: Sequence[Fit]) -> str | None:
        return None if _groups(fits) else "a decoder that is tested on two subjects or more"

    def work(self, inputs: Inputs, fits: Sequence[Fit]) -> list[JointScores]:
        return [JointScores(tuple(group)) for group in _groups(fits)]

    def add_to(self, analysed: Analysed, stored: Sequence[JointScores]) -> None:
        for each in stored:
            fits = {subject: fit for fit in each.fits for subject in _tested(fit)}
            for subject, metric, value in each.read().rows():
                analysed.add_metrics(fits[subject], subject, {metric: value})


def _tested(fit: Fit) -> list[str]:
    return fit.cohort.layout.names("subject", fit.partition.test)


def _groups(fits: Sequence[Fit]) -> list[list[Fit]]:
    """Return the decoders' fits that differ only in their subjects, where they test several."""
    groups: dict[tuple, list[Fit]] = {}
    for fit in fits:
        if fit.decodes and fit.partition.test.any():
            groups.setdefault((fit.name, fit.variation, fit.fold, fit.seed), []).append(fit)
    return [group for group in groups.values() if sum(len(_tested(fit)) for fit in group) > 1]


@dataclass(frozen=True)
class JointScores(StoredTable):
    """Each subject's test segments, ranked among that subject's candidates by everyone who was tested on them."""

    fits: tuple[Fit, ...]

    analysis = Together.name

    @property
    def fit(self) -> Fit:  # type: ignore[override]
        """The fit in whose folder the table is kept."""
        return self.fits[0]

    @property
    def path(self) -> Path:
        return self.fit.folder / f"together-{key_of(VERSION, [fit.key for fit in self.fits])}.parquet"

    def cost(self) -> float:
        return 0.1 + len(self.fits) * sum(fit.partition.test.sum() for fit in self.fits) / SAMPLES_A_SECOND

    def compute(self, device: torch.device) -> pl.DataFrame:
        reader = FeatureReader(self.fit.entries)
        loaded = {fit: load_queries(fit, reader, device) for fit in self.fits}
        heard = {
            subject: Samples.join(list(scored_samples(fit, decoder.options, reader, subject)))
            for fit, (decoder, saved) in loaded.items()
            for subject in _tested(fit)
            if f"directions/{subject}" in saved
        }
        everyone = Samples.join(list(heard.values()))
        _, first, places = np.unique(everyone.segments, axis=0, return_index=True, return_inverse=True)
        borders = np.cumsum([len(samples.rows) for samples in heard.values()])[:-1]
        true, distinct = dict(zip(heard, np.split(places, borders), strict=True)), everyone.only(first)
        # Each fit has a space of its own. Side by side, one cosine is the sum of the cosines in those.
        pools, sums = [], []
        for fit, (decoder, saved) in loaded.items():
            pools.append(normalize(decoder.embed(distinct.features, distinct.present), dim=1))
            sums.append(torch.zeros_like(pools[-1]))
            for subject in filter(true.__contains__, _tested(fit)):
                sums[-1].index_add_(0, torch.from_numpy(true[subject]).to(device), saved[f"directions/{subject}"])
        pool, predictions, result = torch.cat(pools, dim=1), torch.cat(sums, dim=1), FitResult()
        listeners = np.bincount(np.concatenate([np.unique(own) for own in true.values()]))
        for subject, samples in true.items():
            own = np.unique(samples).tolist()
            count = {f"subjects{SUFFIX}": listeners[own].mean()}
            result.add(subject, ALL, ALL, _metrics(predictions[own], pool[own]) | count)
        return pl.DataFrame(result.metrics, {"subject": pl.String, "metric": pl.String, "value": pl.Float64})


def _metrics(predictions: torch.Tensor, pool: torch.Tensor) -> dict[str, float]:
    """Score (segments, width) predictions, each of which should retrieve the same row of the pool."""
    queries, own = Queries.of(predictions, pool), torch.arange(len(pool), device=pool.device)
    ranks = 1 + queries.rivals(pool, torch.stack([own, own + 1], dim=1))
    by_chance = Chance.of(queries, pool).ranks()
    return retrieval_metrics(ranks, len(pool), SUFFIX) | chance_metrics(by_chance, len(pool), SUFFIX)
