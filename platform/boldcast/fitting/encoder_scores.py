"""Scoring an encoder on its test rows: overall, by condition and by stimulus group."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from boldcast.evaluation.ceilings import PARTS, parts_of
from boldcast.evaluation.intervals import blocks_of
from boldcast.evaluation.lags import lag_gains, lags_for
from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.scores import Agreement
from boldcast.evaluation.significance import CorrelationTest
from boldcast.fitting.result import ALL, FitResult
from boldcast.fitting.sides import held_out_side
from boldcast.inference.bundle import Bundle
from boldcast.job.fit import Fit
from boldcast.models.samples import FeatureReader
from boldcast.study.side import Side

Cell = tuple[str, str]  # condition, group

# Beyond these, evenly spaced targets stand for the rest.
CONDITION_SCORES, GROUP_SCORES, INTERVAL_TARGETS = 500_000, 100_000, 2000
SHOWN_TARGETS, SHOWN_ROWS = 5, 600


class Block(NamedTuple):
    """A stretch of one run's test rows."""

    run: str
    content: str
    block: int


def cells_of(condition: str, group: str) -> set[Cell]:
    """Return the cells of the metrics that a row counts in: the overall one, its group's and its condition's."""
    return {(ALL, ALL), (ALL, group), (condition or ALL, ALL)}


def content_of(run: RunRows, mask: np.ndarray) -> str:
    """Return a label that is equal for runs that present the same stimuli in the rows of their masks."""
    contents = run.labels("content")
    return "\t".join(sorted({contents[at] for at in np.unique(run.owner[mask])}))


def block_table(metric: str, blocks: Mapping[Block, tuple[int, float]]) -> pl.DataFrame:
    """Return the table for paired intervals, from each block's number of samples and its score."""
    rows = [(metric, *block, *scored) for block, scored in blocks.items()]
    return pl.DataFrame(rows, ["metric", *Block._fields, "samples", "value"], orient="row")


def masks_of(fit: Fit, subject: str, rows: np.ndarray) -> Iterator[tuple[RunRows, np.ndarray]]:
    """Yield each of the subject's runs that has some of `rows`, with its (rows,) part of that mask."""
    layout = fit.cohort.layout
    for index, run in enumerate(layout.runs):
        if run.run.subject == subject and (mask := rows[layout.of_run(index)]).any():
            yield run, mask


def tested_moments(fit: Fit, subject: str) -> list[np.ndarray]:
    """Return the `Layout.whole_moment` of the test rows, as one array for each of the subject's test runs."""
    layout = fit.cohort.layout
    runs = {run: index for index, run in enumerate(layout.runs)}
    return [
        layout.whole_moment[layout.of_run(runs[run])][mask] for run, mask in masks_of(fit, subject, fit.partition.test)
    ]


def runs_with(fit: Fit, subject: str, rows: np.ndarray) -> Iterator[tuple[RunRows, np.ndarray, np.ndarray]]:
    """Yield what `masks_of` does, with each run's (rows, targets) BOLD, which is NaN outside the mask."""
    for run, mask in masks_of(fit, subject, rows):
        yield run, mask, _measured(held_out_side(fit, run, mask), mask, fit.cohort.subjects[subject].usable)


def _measured(side: Side, mask: np.ndarray, usable: np.ndarray) -> np.ndarray:
    bold = np.full((len(mask), len(usable)), np.nan, np.float32)
    bold[mask] = side.load()
    bold[:, ~usable] = np.nan
    return bold


class Predicted(NamedTuple):
    """One run's predicted and measured (rows, targets) BOLD, with a mask of the rows that are scored."""

    run: RunRows
    mask: np.ndarray
    predicted: np.ndarray
    measured: np.ndarray
    level: np.ndarray | float  # of the run's BOLD

    def agreement(self, rows: np.ndarray) -> Agreement:
        """Return the sums for r and MSE over this (rows,) mask."""
        return Agreement.of(self.predicted[rows], self.measured[rows], self.level)

    def pieces(self) -> Iterator[tuple[set[Cell], Block, int, Agreement]]:
        """Yield the cells, block, part and agreement of the rows that share a placement, block and ceiling's part."""
        run, content, conditions = self.run, content_of(self.run, self.mask), self.run.labels("condition")
        keys = np.column_stack([run.owner, blocks_of(self.mask, run.spacing), parts_of(run)])
        for placement, block, part in np.unique(keys[self.mask], axis=0).tolist():
            yield (
                cells_of(conditions[placement], run.groups[placement]),
                Block(run.run.name, content, block),
                part,
                self.agreement(self.mask & (keys == (placement, block, part)).all(axis=1)),
            )

    def time_courses(self, r: np.ndarray, names: list[str]) -> pl.DataFrame:
        """Return the first scored rows of the targets with the highest (targets,) `r`, as a table for the report."""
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
    unread = fit.trained_only - set(fit.cohort.layout.names("group", rows))
    for run, mask in masks_of(fit, bundle.subject, rows):
        samples, side = reader.at_rows(run, unread), held_out_side(fit, run, mask)
        measured = _measured(side, mask, fit.cohort.subjects[bundle.subject].usable)
        predicted = bundle.module(samples.features, samples.present, bundle.head).cpu().numpy()
        # A trend that is taken out of the measured rows would count against a prediction that kept it.
        predicted[mask] = side.without_regressors(predicted[mask])
        yield Predicted(run, mask, predicted, measured, run_level(fit, run, mask))


def run_level(fit: Fit, run: RunRows, mask: np.ndarray) -> np.ndarray | float:
    """Return a run's (targets,) mean, which would swamp r over several runs, or 0 if the BOLD is standardised."""
    if fit.cohort.recipe.standardize:
        return 0
    layout = fit.cohort.layout
    rows = mask | fit.partition.train[layout.of_run(layout.runs.index(run))]
    bold = fit.cohort.subjects[run.run.subject].bold[run.run].load()
    return bold.mean(axis=0, dtype=np.float64, where=rows[:, None])


def _gather[Key](agreements: dict[Key, Agreement], key: Key, part: Agreement) -> None:
    agreements[key] = agreements[key] + part if key in agreements else part


def _thinned(targets: int, most: int) -> slice:
    return slice(None, None, ceil(targets / max(1, most)))


def validation_scores(fit: Fit, bundle: Bundle, reader: FeatureReader) -> dict[str, torch.Tensor]:
    """Return each subject's (targets,) r on the validation rows."""
    assert fit.partition.validation
    held, agreements = fit.partition.validation.held, dict[str, Agreement]()
    for subject in fit.cohort.layout.names("subject", held):
        for run in _predictions(fit, bundle.for_subject(subject), reader, held):
            _gather(agreements, subject, run.agreement(run.mask))
    return {subject: torch.tensor(agreement.r).float() for subject, agreement in agreements.items()}


def score_encoder(fit: Fit, bundle: Bundle, reader: FeatureReader, result: FitResult) -> None:
    """Add all that any analysis needs to `result`, so that neither the predictions nor the weights need be kept."""
    for subject in fit.cohort.layout.names("subject", fit.partition.test):
        _score_subject(fit, subject, _predictions(fit, bundle.for_subject(subject), reader, fit.partition.test), result)


def _score_subject(fit: Fit, subject: str, predictions: Iterator[Predicted], result: FitResult) -> None:
    names, masks = fit.cohort.subjects[subject].targets, list(masks_of(fit, subject, fit.partition.test))
    lengths, some = [int(mask.sum()) for _, mask in masks], _thinned(len(names), INTERVAL_TARGETS)
    test = CorrelationTest([np.flatnonzero(mask) for _, mask in masks], tested_moments(fit, subject))
    lags, longest = lags_for(lengths), lengths.index(max(lengths))
    gains = np.zeros((len(lags), len(names)), np.float32)
    cells, blocks, parts = dict[Cell, Agreement](), dict[Block, Agreement](), dict[int, Agreement]()
    for index, run in enumerate(predictions):
        predicted, measured = run.predicted[run.mask], run.measured[run.mask]
        test.add(index, predicted, measured)
        gains += lag_gains(predicted, measured, lags)
        for own_cells, block, part, piece in run.pieces():
            _gather(blocks, block, piece.of_targets(some))
            _gather(parts, part, piece)
            for cell in own_cells:
                _gather(cells, cell, piece)
        if index == longest:
            shown = run
    whole = cells[ALL, ALL]
    result.scores[subject] = whole.r
    result.z[subject] = np.where(np.isfinite(whole.r), test.z, np.nan).astype(np.float32)
    result.r_by_part[subject] = np.zeros((PARTS, len(names)), np.float32)
    for part, piece in parts.items():
        result.r_by_part[subject][part] = whole.r_in(piece)
    for cell in sorted(cells):
        result.add(subject, *cell, cells[cell].metrics())
    if (r := whole.metrics().get("r")) is None:
        return
    thin = whole.of_targets(some)
    values = {block: (part.rows, r + thin.influence(part) * whole.rows / part.rows) for block, part in blocks.items()}
    result.extend("blocks", subject, block_table("r", values))
    result.extend("groups", subject, _cell_scores(cells, names))
    result.extend("time_courses", subject, shown.time_courses(whole.r, names))
    result.extend("lag_scores", subject, pl.DataFrame({"lag": lags, "r": r + whole.in_units_of_r(gains)}))


def _cell_scores(cells: Mapping[Cell, Agreement], names: list[str]) -> pl.DataFrame:
    groups, targets, tables = sum(group != ALL for _, group in cells), pl.Series(names), []
    for (condition, group), agreement in sorted(cells.items()):
        kept = _thinned(
            len(names), CONDITION_SCORES // (len(cells) - groups) if group == ALL else GROUP_SCORES // groups
        )
        scores = {"r": agreement.r[kept].astype(np.float32), "mse": agreement.mse[kept].astype(np.float32)}
        tables.append(pl.DataFrame({"condition": condition, "group": group, "target": targets[kept]} | scores))
    return pl.concat(tables).fill_nan(None)
