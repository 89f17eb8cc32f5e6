"""Scoring a fitted module on its test rows: overall, by condition and by stimulus group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from boldcast.evaluation.retrieval import retrieval_metrics, retrieval_ranks
from boldcast.evaluation.scores import Agreement
from boldcast.job.plan import Fit
from boldcast.models.data import Samples
from boldcast.models.decoders.decoder import Decoder, decodable
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.outcome import ALL, Outcome
from boldcast.pipeline.samples import FeatureReader
from boldcast.study.words import read_words

Cell = tuple[str, str]  # condition, group


def _cells(condition: str, group: str) -> set[Cell]:
    return {(ALL, ALL), (ALL, group), (condition or ALL, ALL)}


def _runs(fit: Fit, subject: str, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each of the subject's runs that has some of `rows`: its index, its mask, and its BOLD with NaN elsewhere."""
    layout, recorded = fit.cohort.layout, fit.cohort.subjects[subject]
    for index, run in enumerate(layout.runs):
        if run.run.subject == subject and (mask := rows[layout.of_run(index)]).any():
            yield (
                index,
                mask,
                np.where(mask[:, None] & recorded.usable, recorded.bold[run.run].load(), np.float32("nan")),
            )


def encoder_agreements(fit: Fit, bundle: Bundle, reader: FeatureReader, rows: np.ndarray) -> dict[Cell, Agreement]:
    assert bundle.subject is not None
    agreements: dict[Cell, Agreement] = {}
    for index, mask, measured in _runs(fit, bundle.subject, rows):
        run = fit.cohort.layout.runs[index]
        samples = reader.at_rows(run)
        predicted = bundle.module(samples.features, samples.present, bundle.head).cpu().numpy()
        for placement in np.unique(run.owner[mask]):
            placed = mask & (run.owner == placement)
            part = Agreement.of(predicted[placed], measured[placed])
            for cell in _cells(run.labels("condition")[placement], run.groups[placement]):
                agreements[cell] = agreements[cell] + part if cell in agreements else part
    return dict(sorted(agreements.items()))


def score_encoder(fit: Fit, bundle: Bundle, reader: FeatureReader, outcome: Outcome) -> None:
    for subject in fit.cohort.layout.names("subject", fit.partition.test):
        agreements = encoder_agreements(fit, bundle.for_subject(subject), reader, fit.partition.test)
        outcome.scores[subject] = agreements[ALL, ALL].r
        for cell, agreement in agreements.items():
            outcome.add(subject, *cell, agreement.metrics())


@dataclass(frozen=True, eq=False)
class Retrieval:
    """One subject's queries, and the pool of their distinct segments."""

    queries: torch.Tensor
    true: np.ndarray  # each query's place in the pool
    cells: list[set[Cell]]
    segments: np.ndarray
    pool: torch.Tensor

    @staticmethod
    def of(fit: Fit, decoder: Decoder, reader: FeatureReader, subject: str, rows: np.ndarray) -> "Retrieval | None":
        queries, targets, segments, cells = [], [], [], []
        for index, mask, bold in _runs(fit, subject, rows):
            run = fit.cohort.layout.runs[index]
            samples = reader.at_segments(run)
            centres = decoder.options.centres(samples.ends, run.spacing)
            kept = decodable(samples, centres, mask)
            if kept.any():
                queries.append(decoder(torch.from_numpy(bold), torch.from_numpy(centres[kept])))
                targets.append(decoder.embed(samples.features, samples.present)[kept])
                segments.append(samples.segments[kept])
                conditions = run.labels("condition")
                cells += [_cells(conditions[at], run.groups[at]) for at in run.owner[samples.rows[kept]]]
        if not queries:
            return None
        distinct, first, true = np.unique(np.concatenate(segments), axis=0, return_index=True, return_inverse=True)
        return Retrieval(torch.cat(queries), true, cells, distinct, torch.cat(targets)[first])


def score_decoder(fit: Fit, decoder: Decoder, reader: FeatureReader, outcome: Outcome) -> None:
    for subject in fit.cohort.layout.names("subject", fit.partition.test):
        if not (found := Retrieval.of(fit, decoder, reader, subject, fit.partition.test)):
            outcome.notes.append(f"subject {subject} has no test segment to retrieve, and is not scored")
            continue
        ranks = retrieval_ranks(found.queries, found.pool, torch.from_numpy(found.true).to(found.pool.device))
        for cell in sorted(set().union(*found.cells)):
            chosen = np.array([cell in cells for cells in found.cells])
            outcome.add(subject, *cell, retrieval_metrics(ranks[chosen], len(found.pool)))


def candidate_table(fit: Fit, decoder: Decoder, reader: FeatureReader) -> pl.DataFrame:
    """The segments that a saved decoder chooses among: those of the test rows or, without any, of the training rows."""
    layout = fit.cohort.layout
    rows = fit.partition.test if fit.partition.test.any() else fit.partition.train
    found: dict[tuple[Samples, bytes], np.ndarray] = {}
    for index, run in enumerate(layout.runs):
        if (mask := rows[layout.of_run(index)]).any():
            samples = reader.at_segments(run)
            found[samples, mask.tobytes()] = mask[samples.rows] & samples.has_content
    segments = np.concatenate([samples.segments[kept] for (samples, _), kept in found.items()])
    vectors = torch.cat(
        [decoder.embed(samples.features, samples.present)[kept] for (samples, _), kept in found.items()]
    )
    segments, first = np.unique(segments, axis=0, return_index=True)
    starts, ends = segments[:, 1] / 1e6, segments[:, 2] / 1e6
    look_back = max(extractor.look_back for extractor in fit.extractors.values())
    words: list[str] = []
    for code in np.unique(segments[:, 0]):
        own, transcript = segments[:, 0] == code, fit.cohort.stimuli[reader.stimuli[code]].track("words")
        heard_from = np.minimum(starts[own], ends[own] - look_back)
        words += read_words(transcript).between(heard_from, ends[own]) if transcript else [""] * own.sum()
    names = [reader.stimuli[code] for code in segments[:, 0]]
    columns = {"stimulus": names, "start": starts, "end": ends, "words": words, "vector": vectors[first].cpu().numpy()}
    return pl.DataFrame(columns)
