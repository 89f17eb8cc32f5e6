"""Scoring a decoder on its test rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import safetensors.torch
import torch

from boldcast.evaluation.intervals import blocks_of
from boldcast.evaluation.retrieval import Chance, Queries, chance_metrics, overlapping, retrieval_metrics
from boldcast.features.extractor import feature_reach, look_back
from boldcast.fitting.encoder_scores import Block, Cell, block_table, cells_of, content_of, masks_of, runs_with
from boldcast.fitting.result import FitResult, queries_file
from boldcast.inference.segments import describe_segments
from boldcast.job.fit import Fit
from boldcast.models.data import Samples, Shape
from boldcast.models.decoders.decoder import Decoder, DecoderModel, decodable
from boldcast.models.samples import FeatureReader
from boldcast.study.clock import ticks

SHOWN_STEPS, CURVE_POINTS = 24, 60


@dataclass(frozen=True, eq=False)
class ScoredRun:
    """One run's test samples: its (rows, targets) BOLD, and each sample's centre, embedding, segment and labels."""

    bold: torch.Tensor  # NaN outside the test rows, so that no window crosses the split
    centres: torch.Tensor
    embeddings: torch.Tensor
    segments: np.ndarray
    cells: list[set[Cell]]
    blocks: list[Block]


@dataclass(frozen=True, eq=False)
class Retrieval:
    """One subject's test runs, and the pool of their distinct segments."""

    runs: list[ScoredRun]
    segments: np.ndarray  # (candidates, 3), sorted
    pool: torch.Tensor  # (candidates, width)
    true: torch.Tensor  # (samples,): each one's place in the pool

    @staticmethod
    def of(fit: Fit, decoder: Decoder, reader: FeatureReader, subject: str) -> Retrieval | None:
        """Gather the subject's test samples, or return None if there are none."""
        if not (runs := list(_test_runs(fit, decoder, reader, subject))):
            return None
        segments = np.concatenate([run.segments for run in runs])
        distinct, first, true = np.unique(segments, axis=0, return_index=True, return_inverse=True)
        pool = torch.cat([run.embeddings for run in runs])[torch.from_numpy(first)]
        return Retrieval(runs, distinct, pool, torch.from_numpy(true).to(pool.device))


def scored_samples(fit: Fit, model: DecoderModel, reader: FeatureReader, subject: str) -> Iterator[Samples]:
    """Yield each of a subject's test runs' scored samples, in the order of `Retrieval`, without reading any BOLD."""
    for run, mask in masks_of(fit, subject, fit.partition.test):
        samples = reader.at_segments(run)
        yield samples.only(decodable(samples, model.centres(samples.ends, run.spacing), mask))


def _test_runs(fit: Fit, decoder: Decoder, reader: FeatureReader, subject: str) -> Iterator[ScoredRun]:
    for run, mask, bold in runs_with(fit, subject, fit.partition.test):
        samples = reader.at_segments(run)
        centres = decoder.options.centres(samples.ends, run.spacing)
        if (kept := decodable(samples, centres, mask)).any():
            conditions = run.labels("condition")
            content = content_of(run, mask)
            yield ScoredRun(
                torch.from_numpy(bold),
                torch.from_numpy(centres[kept]),
                decoder.embed(samples.features, samples.present)[kept],
                samples.segments[kept],
                [cells_of(conditions[at], run.groups[at]) for at in run.owner[samples.rows[kept]]],
                [Block(run.run.name, content, n) for n in blocks_of(mask, run.spacing)[samples.rows[kept]].tolist()],
            )


def score_decoder(fit: Fit, decoder: Decoder, reader: FeatureReader, result: FitResult) -> dict[str, torch.Tensor]:
    """Add each test subject's ranks and metrics to `result`.

    It returns the tensors that ranking against further candidates needs, so that the weights need not be kept.
    """
    kept = {
        f"{side}/{name}": value
        for side, part in decoder.segment_side.items()
        for name, value in part.state_dict().items()
    }
    for subject in fit.cohort.layout.names("subject", fit.partition.test):
        if not (found := Retrieval.of(fit, decoder, reader, subject)):
            result.notes.append(f"subject {subject} has no test segment to retrieve, and is not scored")
            continue
        predictions = torch.cat([decoder(run.bold, run.centres) for run in found.runs])
        queries = Queries.of(predictions, found.pool[found.true])
        ranks = 1 + queries.rivals(found.pool, torch.stack([found.true, found.true + 1], dim=1))
        sharing = overlapping(found.segments, int(ticks(feature_reach(fit.extractors))))
        neighbours = torch.from_numpy(sharing).to(found.true)[found.true]
        ranks_apart = 1 + queries.rivals(found.pool, neighbours)
        pool_apart = len(found.pool) + 1 - neighbours.diff(dim=1)[:, 0].cpu().numpy()
        chance, true = Chance.of(queries, found.pool), found.true.cpu().numpy()
        chance_ranks = chance.ranks()
        pools = {
            "": (ranks, chance_ranks, np.full(len(ranks), len(found.pool))),
            "_without_neighbours": (ranks_apart, chance_ranks - chance.neighbours(sharing), pool_apart),
        }
        cells = [each for run in found.runs for each in run.cells]
        for cell in sorted(set().union(*cells)):
            chosen = np.array([cell in each for each in cells])
            for suffix, (real, by_chance, sizes) in pools.items():
                result.add(subject, *cell, retrieval_metrics(real[chosen], sizes[chosen], suffix))
                result.add(subject, *cell, chance_metrics(by_chance[:, true[chosen]], sizes[chosen], suffix))
        result.extend("rank_chance", subject, _chance_curve(chance_ranks[:, true], len(found.pool)))
        result.ranks[subject] = ranks
        result.extend("blocks", subject, _top10_by_block(found, ranks))
        result.extend("retrieved", subject, _examples(fit, reader, found, queries, ranks))
        kept |= {f"directions/{subject}": queries.directions, f"cosines/{subject}": queries.true_cosines}
        kept |= {f"chance_directions/{subject}": chance.directions, f"chance_cosines/{subject}": chance.cosines}
        kept[f"true/{subject}"] = found.true
    return kept


def load_queries(fit: Fit, reader: FeatureReader, device: torch.device) -> tuple[Decoder, dict[str, torch.Tensor]]:
    """Return a finished fit's decoder without its network, and the tensors that `score_decoder` returned."""
    saved, model = safetensors.torch.load_file(queries_file(fit), str(device)), fit.single_model
    assert isinstance(model, DecoderModel)
    decoder = model.without_network(Shape(dict(reader.widths), targets=0, subjects=1)).to(device)
    for side, part in decoder.segment_side.items():
        part.load_state_dict({name: saved[f"{side}/{name}"] for name in part.state_dict()})
    return decoder, saved


def _chance_curve(ranks: np.ndarray, candidates: int) -> pl.DataFrame:
    ks = np.unique(np.geomspace(1, candidates, CURVE_POINTS).round().astype(int))
    return pl.DataFrame(
        {"k": ks, "top_k": np.bincount(ranks.ravel(), minlength=candidates + 1).cumsum()[ks] / ranks.size}
    )


def _top10_by_block(found: Retrieval, ranks: np.ndarray) -> pl.DataFrame:
    hits: dict[Block, list[bool]] = {}
    for block, rank in zip((block for run in found.runs for block in run.blocks), ranks, strict=True):
        hits.setdefault(block, []).append(rank <= 10)
    return block_table("top10", {block: (len(own), float(np.mean(own))) for block, own in hits.items()})


def _examples(fit: Fit, reader: FeatureReader, found: Retrieval, queries: Queries, ranks: np.ndarray) -> pl.DataFrame:
    """Describe evenly spaced test steps, not the best ones, each beside the segment that was ranked first."""
    shown = np.unique(np.linspace(0, len(ranks) - 1, SHOWN_STEPS).astype(int)).tolist()
    true = found.true[shown].cpu().numpy()
    rivals = Queries(queries.directions[shown], queries.true_cosines[shown]).strongest_rivals(
        found.pool, found.true[shown]
    )
    distinct, places = np.unique([*true, *np.where(ranks[shown] == 1, true, rivals)], return_inverse=True)
    vectors = found.pool[torch.from_numpy(distinct)]
    described = describe_study_segments(fit, reader, found.segments[distinct], vectors).drop("vector")[places]
    best = described.tail(len(shown)).select(pl.all().name.prefix("best_"))
    return described.head(len(shown)).with_columns(rank=ranks[shown]).hstack(best)


def describe_study_segments(
    fit: Fit, reader: FeatureReader, segments: np.ndarray, vectors: torch.Tensor
) -> pl.DataFrame:
    """Return the candidate table of sorted (segments, 3) rows of `Samples.segments`, with (segments, width) vectors."""
    tables = []
    for code in np.unique(segments[:, 0]):
        own, stimulus = segments[:, 0] == code, fit.cohort.stimuli[reader.stimuli[code]]
        starts, ends = segments[own, 1:].T / 1e6
        tables.append(describe_segments(stimulus, starts, ends, look_back(fit.extractors), vectors[own]))
    return pl.concat(tables)
