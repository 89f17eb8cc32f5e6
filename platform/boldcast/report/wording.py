"""How scores are shown, the same in the terminal and on the page."""

from typing import Literal, NamedTuple

import polars as pl

from boldcast.analyses.summaries import against_noise, chance_of, summary
from boldcast.evaluation.significance import LEVEL
from boldcast.job.changes import BASE
from boldcast.report.blocks import shown

ENCODER_COLUMNS = {"r": ("Mean r", "{:.3f}"), "mse": ("MSE", "{:.3f}"), "targets": ("Targets", "{:,.0f}")}
DECODER_COLUMNS = {
    "top1": ("Top-1", "{:.1%}"),
    "top10": ("Top-10", "{:.1%}"),
    "median_rank": ("Median rank", "{:,.1f}"),
    "median_relative_rank": ("Relative rank", "{:.3f}"),
    "candidates": ("Pool", "{:,.0f}"),
    "top10_without_neighbours": ("No neighbours", "{:.1%}"),
    "top10_with_distractors": ("With distractors", "{:.1%}"),
    "top10_together": ("Subjects together", "{:.1%}"),
}
NOISE_COLUMNS = {
    "significant": (f"q ≤ {LEVEL}", "{:.1%}"),
    "reliable_targets": ("Reliable targets", "{:,.0f}"),
    "targets": ("Out of", "{:,.0f}"),
    "r_reliable": ("Their r", "{:.3f}"),
    "ceiling_reliable": ("Their ceiling", "{:.3f}"),
    "r_normalised": ("Normalised r", "{:.2f}"),
}


class Measure(NamedTuple):
    """How a metric is titled and formatted, and which end of it is better."""

    title: str
    style: str = "{:.3f}"
    best: Literal["highest", "lowest"] = "highest"


MEASURES = {
    "r": Measure("Test r"),
    "mse": Measure("Test MSE", "{:.4f}", "lowest"),
    "top1": Measure("Top-1", "{:.1%}"),
    "top10": Measure("Top-10", "{:.1%}"),
    "median_rank": Measure("Median rank", "{:,.1f}", "lowest"),
    "median_relative_rank": Measure("Median relative rank", "{:.4f}", "lowest"),
}
# What a model does, by the metric that ranks such models.
TASKS = {"r": "encoder", "top10": "decoder"}
BY_CHANCE = "\u2003chance"


class ScoreTable(NamedTuple):
    """A table of models' scores, as text."""

    title: str
    metric: str  # the one that ranks its models
    header: list[str]
    rows: list[list[str]]  # best first


def model_label(model: str, variation: str) -> str:
    """Return the name under which a model's variation is shown."""
    return model if variation == BASE else f"{model} ({variation})"


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, in the plural if need be."""
    return f"{count:,.0f} {noun if count == 1 else noun + 's'}"


def score_tables(metrics: pl.DataFrame) -> list[ScoreTable]:
    """Return a table of the encoders and one of the decoders, with a row of chance levels under each decoder."""
    models, tables = summary(metrics), []
    for title, metric, columns in (("Encoders", "r", ENCODER_COLUMNS), ("Decoders", "top10", DECODER_COLUMNS)):
        ranked = sorted((model for model in models if metric in model), key=lambda model: -model[metric])
        columns = {key: column for key, column in columns.items() if all(key in model for model in ranked)}
        rows = []
        for model in ranked:
            scores = [style.format(model[key]) for key, (_, style) in columns.items()]
            rows.append([model_label(model["model"], model["variation"]), str(model["subjects"]), *scores])
            chances = [
                style.format(model[chance_of(key)]) if chance_of(key) in model else ""
                for key, (_, style) in columns.items()
            ]
            if any(chances):
                rows.append([BY_CHANCE, "", *chances])
        if rows:
            tables.append(
                ScoreTable(title, metric, ["Model", "Subjects", *(name for name, _ in columns.values())], rows)
            )
    return tables


def noise_table(metrics: pl.DataFrame) -> ScoreTable | None:
    """Return each encoder's significance and noise ceiling, or None if the job has neither."""
    numbers = against_noise(metrics)
    columns = {key: column for key, column in NOISE_COLUMNS.items() if numbers[key].is_not_null().any()}
    rows = [
        [model_label(row["model"], row["variation"]), *(shown(row[key], style) for key, (_, style) in columns.items())]
        for row in numbers.to_dicts()
    ]
    header = ["Model", *(name for name, _ in columns.values())]
    return ScoreTable("Encoders against noise", "r", header, rows) if columns else None
