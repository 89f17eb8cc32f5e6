"""How scores are shown, the same in the terminal and on the page."""

from typing import Literal, NamedTuple

import polars as pl

from boldcast.report.tables import summary

ENCODER_COLUMNS = {"r": ("Mean r", "{:.3f}"), "mse": ("MSE", "{:.3f}"), "targets": ("Targets", "{:,.0f}")}
DECODER_COLUMNS = {
    "top1": ("Top-1", "{:.1%}"),
    "top10": ("Top-10", "{:.1%}"),
    "top10_chance": ("Chance", "{:.1%}"),
    "median_rank": ("Median rank", "{:,.1f}"),
    "candidates": ("Pool", "{:,.0f}"),
    "top10_without_neighbours": ("No neighbours", "{:.1%}"),
    "top10_with_distractors": ("With distractors", "{:.1%}"),
}


class Measure(NamedTuple):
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


class ScoreTable(NamedTuple):
    title: str
    metric: str  # the one that ranks its models
    header: list[str]
    rows: list[list[str]]  # best first


def model_label(model: str, variation: str) -> str:
    return model if variation == "base" else f"{model} ({variation})"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun if count == 1 else noun + 's'}"


def score_tables(metrics: pl.DataFrame) -> list[ScoreTable]:
    models, tables = summary(metrics), []
    for title, metric, columns in (("Encoders", "r", ENCODER_COLUMNS), ("Decoders", "top10", DECODER_COLUMNS)):
        ranked = sorted((model for model in models if metric in model), key=lambda model: -model[metric])
        columns = {key: column for key, column in columns.items() if all(key in model for model in ranked)}
        rows = [
            [model_label(model["model"], model["variation"]), str(model["subjects"])]
            + [style.format(model[key]) for key, (_, style) in columns.items()]
            for model in ranked
        ]
        if rows:
            tables.append(
                ScoreTable(title, metric, ["Model", "Subjects", *(name for name, _ in columns.values())], rows)
            )
    return tables
