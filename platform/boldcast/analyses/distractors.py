"""A decoder's test scores again, with every segment of some unseen stimuli added to its candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch

from boldcast.analyses.analysis import Analysed, Analysis, refusal_without_decoder
from boldcast.analyses.stored import StoredTable
from boldcast.evaluation.retrieval import Chance, Queries, chance_metrics, retrieval_metrics
from boldcast.fitting.decoder_scores import load_queries
from boldcast.fitting.result import ALL, FitResult
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs as JobInputs
from boldcast.job.schema import Job
from boldcast.models.samples import FeatureReader
from boldcast.store.keys import key_of
from boldcast.study.clock import Placement

VERSION = 1


class Distractors(Analysis):
    """Adds the metrics that end in `_with_distractors`, for a job that has the key `distractors`."""

    name = "distractors"

    def is_asked(self, job: Job) -> bool:
        return bool(job.distractors)

    def refusal(self, fits: Sequence[Fit]) -> str | None:
        return refusal_without_decoder(self.name, fits)

    def work(self, inputs: JobInputs, fits: Sequence[Fit]) -> list[DistractorScores]:
        stimuli = tuple(inputs.distractors)
        return [DistractorScores(fit, stimuli) for fit in fits if fit.decodes and fit.partition.test.any()]

    def add_to(self, analysed: Analysed, stored: Sequence[DistractorScores]) -> None:
        for each in stored:
            for subject, metric, value in each.read().select("subject", "metric", "value").rows():
                analysed.add_metrics(each.fit, subject, {metric: value})


@dataclass(frozen=True)
class DistractorScores(StoredTable):
    """One fit's metrics with the segments of `stimuli` among its candidates."""

    fit: Fit
    stimuli: tuple[str, ...]

    analysis = Distractors.name

    @property
    def path(self) -> Path:
        keys = [[found[name].key for name in self.stimuli if name in found] for found in self.fit.entries.values()]
        return self.fit.folder / f"distractors-{key_of(VERSION, keys)}.parquet"

    def cost(self) -> float:
        entries = [found[name] for found in self.fit.entries.values() for name in self.stimuli if name in found]
        # Each byte is read once, and multiplied with every test sample.
        return 0.1 + sum(entry.path.stat().st_size for entry in entries) * (
            1 / 2e8 + self.fit.partition.test.sum() / 5e10
        )

    def compute(self, device: torch.device) -> pl.DataFrame:
        reader, before = FeatureReader(self.fit.entries), FitResult.load(self.fit.folder)
        decoder, saved = load_queries(self.fit, reader, device)
        queries = {name: Queries(saved[f"directions/{name}"], saved[f"cosines/{name}"]) for name in before.ranks}
        chances = {
            name: Chance(saved[f"chance_directions/{name}"], saved[f"chance_cosines/{name}"]) for name in queries
        }
        ranks, added = {subject: found.copy() for subject, found in before.ranks.items()}, 0
        lucky = {subject: chance.ranks() for subject, chance in chances.items()}
        for stimulus in (name for name in self.stimuli if name in reader.stimuli):
            vectors = decoder.embed(*reader.between([Placement(stimulus)], *reader.grid(stimulus)))
            vectors = vectors[vectors.any(dim=1)]
            added += len(vectors)
            for subject, found in queries.items():
                ranks[subject] += found.rivals(vectors)
                lucky[subject] += chances[subject].rivals(vectors)
        after, suffix = FitResult(), "_with_distractors"
        for subject, by_chance in lucky.items():
            candidates, true = by_chance.shape[1] + added, saved[f"true/{subject}"].cpu().numpy()
            after.add(subject, ALL, ALL, retrieval_metrics(ranks[subject], candidates, suffix))
            after.add(subject, ALL, ALL, chance_metrics(by_chance[:, true], candidates, suffix))
        return pl.DataFrame(after.metrics)
