"""Work on finished fits that needs no further training, and is slow enough to keep its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.torch
import torch
from torch.nn.functional import normalize

from boldcast.analyses.ceiling import plan_ceilings
from boldcast.analyses.stored import Analysis
from boldcast.evaluation.retrieval import Chance, Queries, chance_metrics, retrieval_metrics
from boldcast.fitting.decoder_scores import Retrieval
from boldcast.fitting.fitter import fittings
from boldcast.fitting.result import ALL, FitResult, bundle_folder, queries_file
from boldcast.inference.bundle import Bundle
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs as JobInputs
from boldcast.models.decoders.attribution import integrated_gradients
from boldcast.models.decoders.decoder import Decoder, embed_segments
from boldcast.models.samples import FeatureReader
from boldcast.models.scaling import Inputs
from boldcast.store.keys import key_of
from boldcast.study.clock import Placement

WINDOWS_AT_ONCE = 256
DEFAULT_TEMPERATURE = 0.1  # for a decoder that was not trained with one


def plan_analyses(inputs: JobInputs, fits: Sequence[Fit]) -> list[Analysis]:
    decoders = [fit for fit in fits if fit.decodes and fit.partition.test.any()]
    analyses: list[Analysis] = []
    if inputs.distractors:
        analyses += [Distractors(fit, tuple(inputs.distractors)) for fit in decoders]
    if "attribution" in inputs.job.analyses:
        analyses += [Attribution(fit) for fit in decoders if fit.is_registered]
    if "ceiling" in inputs.job.analyses:
        analyses += plan_ceilings(inputs.subjects, [fit for fit in fits if not fit.decodes])
    return analyses


@dataclass(frozen=True)
class Distractors(Analysis):
    """The test scores again, with every segment of some unseen stimuli added to the pool."""

    fit: Fit
    stimuli: tuple[str, ...]

    @property
    def path(self) -> Path:
        keys = [[found[name].key for name in self.stimuli if name in found] for found in self.fit.entries.values()]
        return self.fit.folder / f"distractors-{key_of(keys)}.parquet"

    def cost(self) -> float:
        entries = [found[name] for found in self.fit.entries.values() for name in self.stimuli if name in found]
        return 0.1 + sum(entry.path.stat().st_size for entry in entries) * self.fit.partition.test.sum() / 1e11

    def compute(self, device: torch.device) -> pl.DataFrame:
        saved, before = (
            safetensors.torch.load_file(queries_file(self.fit), str(device)),
            FitResult.load(self.fit.folder),
        )
        reader = FeatureReader(self.fit.entries)
        inputs = Inputs(reader.widths, self.fit.single_model.pca).to(device)
        inputs.load_state_dict(
            {name.removeprefix("inputs/"): value for name, value in saved.items() if name.startswith("inputs/")}
        )
        queries = {name: Queries(saved[f"directions/{name}"], saved[f"cosines/{name}"]) for name in before.ranks}
        chances = {
            name: Chance(saved[f"chance_directions/{name}"], saved[f"chance_cosines/{name}"]) for name in queries
        }
        ranks, added = {subject: found.copy() for subject, found in before.ranks.items()}, 0
        lucky = {subject: chance.ranks() for subject, chance in chances.items()}
        for stimulus in (name for name in self.stimuli if name in reader.stimuli):
            vectors = embed_segments(inputs, *reader.between([Placement(stimulus)], *reader.grid(stimulus)))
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


@dataclass(frozen=True)
class Attribution(Analysis):
    """Integrated gradients for each target and frame, averaged over the test samples."""

    fit: Fit

    @property
    def path(self) -> Path:
        return self.fit.folder / "attribution.parquet"

    def cost(self) -> float:
        return fittings([self.fit])[0].cost()

    def compute(self, device: torch.device) -> pl.DataFrame:
        bundle, reader = Bundle.load(bundle_folder(self.fit), device), FeatureReader(self.fit.entries)
        decoder, tables = bundle.module, []
        assert isinstance(decoder, Decoder)
        frames, temperature = (
            decoder.options.frames,
            float(getattr(decoder.network, "temperature", DEFAULT_TEMPERATURE)),
        )
        for subject in self.fit.cohort.layout.names("subject", self.fit.partition.test):
            if not (found := Retrieval.of(self.fit, decoder, reader, subject)):
                continue
            pool, sums = normalize(found.pool, dim=1), found.pool.new_zeros(2, frames, len(bundle.targets))
            for run, true in zip(found.runs, found.true.split([len(run.centres) for run in found.runs]), strict=True):
                recording = decoder.recording(run.bold)
                for centres, some_true in zip(
                    run.centres.split(WINDOWS_AT_ONCE), true.split(WINDOWS_AT_ONCE), strict=True
                ):
                    windows = recording.frames(centres.to(device), frames)
                    gains = integrated_gradients(decoder.network, windows, pool, some_true, temperature)
                    sums += torch.stack([gains.sum(0), gains.abs().sum(0)])
            signed, magnitude = (sums / len(found.true)).flatten(1).cpu().numpy()
            frame = np.repeat(np.arange(frames) - frames // 2, len(bundle.targets))
            columns = {"frame": frame, "target": bundle.targets * frames, "attribution": signed, "magnitude": magnitude}
            tables.append(pl.DataFrame({"subject": subject} | columns))
        return pl.concat(tables)
