"""Scoring an encoder on its test rows: overall, by condition and by stimulus group."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
import torch

from boldcast.evaluation.intervals import blocks_of
from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.scores import Agreement
from boldcast.evaluation.shifts import ShiftTest
from boldcast.job.fit import Fit
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.outcome import ALL, Outcome
from boldcast.pipeline.samples import FeatureReader

Cell = tuple[str, str]  # condition, group
Key = TypeVar("Key")

# Beyond these, evenly spaced targets stand for the rest.
CONDITION_SCORES, GROUP_SCORES, INTERVAL_TARGETS = 500_000, 100_000, 2000
SHOWN_TARGETS, SHOWN_ROWS = 5, 600


class Block(NamedTuple):
    """A stretch of one run's test rows."""

    run: str
    content: str
    block: int


def cells_of(condition: str, group: str) -> set[Cell]:
    return {(ALL, ALL), (ALL, group), (condition or ALL, ALL)}


def content_of(run: RunRows, mask: np.ndarray) -> str:
    """Equal for runs that present the same stimuli in these rows."""
    return "\t".join(sorted({run.run.placements[at].stimulus for at in np.unique(run.owner[mask])}))


def block_table(metric: str, blocks: Mapping[Block, tuple[int, float]]) -> pl.DataFrame:
    """From each block's number of samples and its score."""
    rows = [(metric, *block, *scored) for block, scored in blocks.items()]
    return pl.DataFrame(rows, ["metric", *Block._fields, "samples", "value"], orient="row")


def masks_of(fit: Fit, subject: str, rows: np.ndarray) -> Iterator[tuple[RunRows, np.ndarray]]:
    """Each of the subject's runs that has some of `rows`, with its part of that mask."""
    layout = fit.cohort.layout
    for index, run in enumerate(layout.runs):
        if run.run.subject == subject and (mask := rows[layout.of_run(index)]).any():
            yield run, mask


def runs_with(fit: Fit, subject: str, rows: np.ndarray) -> Iterator[tuple[RunRows, np.ndarray, np.ndarray]]:
    """The same, with each run's BOLD, which is NaN elsewhere."""
    recorded = fit.cohort.subjects[subject]
    for run, mask in masks_of(fit, subject, rows):
        yield run, mask, np.where(mask[:, None] & recorded.usable, recorded.bold[run.run].load(), np.float32("nan"))


class Predicted(NamedTuple):
    run: RunRows
    mask: np.ndarray
    predicted: np.ndarray
    measured: np.ndarray

    def parts(self) -> Iterator[tuple[set[Cell], Block, Agreement]]:
        run, content, blocks = self.run, content_of(self.run, self.mask), blocks_of(self.mask, self.run.spacing)
        for placement, block in np.unique(np.column_stack([run.owner, blocks])[self.mask], axis=0).tolist():
            rows = self.mask & (run.owner == placement) & (blocks == block)
            yield (
                cells_of(run.labels("condition")[placement], run.groups[placement]),
                Block(run.run.name, content, block),
                Agreement.of(self.predicted[rows], self.measured[rows]),
            )

    def time_courses(self, r: np.ndarray, names: list[str]) -> pl.DataFrame:
        best = np.argsort(-r, kind="stable")[: min(SHOWN_TARGETS, np.isfinite(r).sum())]
        rows = np.flatnonzero(self.mask)[:SHOWN_ROWS]
        columns = {
            "target": pl.Series([names[target] for target in best.repeat(len(rows))], dtype=pl.String),
            "time": np.tile((self.run.starts + self.run.spacing / 2)[rows], len(best)),
            "predicted": self.predicted[np.ix_(rows, best)].T.ravel(),
            "measured": self.measured[np.ix_(rows, best)].T.ravel(),
        }
        return pl.DataFrame(columns).select(pl.lit(self.run.run.name).alias("run"), pl.all())


def _predictions(fit: Fit, bundle: Bundle, reader: FeatureReader, rows: np.ndarray) -> Iterator[Predicted]:
    assert bundle.subject is not None
    for run, mask, measured in runs_with(fit, bundle.subject, rows):
        samples = reader.at_rows(run)
        yield Predicted(
            run, mask, bundle.module(samples.features, samples.present, bundle.head).cpu().numpy(), measured
        )


def _gather(agreements: dict[Key, Agreement], key: Key, part: Agreement) -> None:
    agreements[key] = agreements[key] + part if key in agreements else part


def _thinned(targets: int, most: int) -> slice:
    return slice(None, None, ceil(targets / max(1, most)))


def validation_scores(fit: Fit, bundle: Bundle, reader: FeatureReader) -> dict[str, torch.Tensor]:
    assert fit.partition.validation
    held, agreements = fit.partition.validation.held, dict[str, Agreement]()
    for subject in fit.cohort.layout.names("subject", held):
        for _, mask, predicted, measured in _predictions(fit, bundle.for_subject(subject), reader, held):
            _gather(agreements, subject, Agreement.of(predicted[mask], measured[mask]))
    return {subject: torch.tensor(agreement.r).float() for subject, agreement in agreements.items()}


def score_encoder(fit: Fit, bundle: Bundle, reader: FeatureReader, outcome: Outcome) -> None:
    """Takes all that any analysis needs from the predictions, so that neither they nor the weights need be kept."""
    for subject in fit.cohort.layout.names("subject", fit.partition.test):
        _score_subject(
            fit, subject, _predictions(fit, bundle.for_subject(subject), reader, fit.partition.test), outcome
        )


def _score_subject(fit: Fit, subject: str, predictions: Iterator[Predicted], outcome: Outcome) -> None:
    names, masks = fit.cohort.subjects[subject].targets, list(masks_of(fit, subject, fit.partition.test))
    lengths, some = [int(mask.sum()) for _, mask in masks], _thinned(len(names), INTERVAL_TARGETS)
    shifts = ShiftTest(lengths, [content_of(*each) for each in masks], len(names), fit.cohort.spacing)
    cells, blocks, longest = dict[Cell, Agreement](), dict[Block, Agreement](), lengths.index(max(lengths))
    for index, run in enumerate(predictions):
        shifts.add(index, run.predicted[run.mask], run.measured[run.mask])
        for own_cells, block, part in run.parts():
            _gather(blocks, block, part.of_targets(some))
            for cell in own_cells:
                _gather(cells, cell, part)
        if index == longest:
            shown = run
    whole = cells[ALL, ALL]
    outcome.scores[subject], outcome.draws[subject] = whole.r, shifts.draws
    outcome.p[subject] = np.where(np.isfinite(whole.r), shifts.p, np.nan)
    for cell in sorted(cells):
        outcome.add(subject, *cell, cells[cell].metrics())
    if (r := whole.metrics().get("r")) is None:
        return
    thin = whole.of_targets(some)
    values = {block: (part.rows, r + thin.influence(part) * whole.rows / part.rows) for block, part in blocks.items()}
    outcome.extend("blocks", subject, block_table("r", values))
    outcome.extend("groups", subject, _cell_scores(cells, names))
    outcome.extend("time_courses", subject, shown.time_courses(whole.r, names))
    outcome.extend(
        "lag_scores", subject, pl.DataFrame({"lag": shifts.lags, "r": r + whole.in_units_of_r(shifts.gains)})
    )


def _cell_scores(cells: Mapping[Cell, Agreement], names: list[str]) -> pl.DataFrame:
    groups, targets, tables = sum(group != ALL for _, group in cells), pl.Series(names), []
    for (condition, group), agreement in sorted(cells.items()):
        kept = _thinned(
            len(names), CONDITION_SCORES // (len(cells) - groups) if group == ALL else GROUP_SCORES // groups
        )
        scores = {"r": agreement.r[kept].astype(np.float32), "mse": agreement.mse[kept].astype(np.float32)}
        tables.append(pl.DataFrame({"condition": condition, "group": group, "target": targets[kept]} | scores))
    return pl.concat(tables).fill_nan(None)
