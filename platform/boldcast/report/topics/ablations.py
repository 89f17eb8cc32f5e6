"""Scores against each key that a job varies."""

import math
from collections.abc import Iterator
from typing import Any

import polars as pl

from boldcast.analyses.summaries import averaged
from boldcast.job.changes import BASE, value_text
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture
from boldcast.report.findings import Findings
from boldcast.report.wording import MEASURES, TASKS

LOGARITHMIC_RANGE = 20


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield a figure of the scores against each varied key."""
    for metric in TASKS:
        settings = pl.DataFrame(
            list(_settings(findings, metric)), ["key", "model", "variation", "setting"], orient="row"
        )
        colours = figures.colours_of(list(dict.fromkeys([*findings.leading(metric), *settings["model"]])))
        for own in settings.partition_by("key"):
            key = own["key"][0]
            further = ("top1", "median_relative_rank") if metric == "top10" and key == "training_share" else ()
            for name in (metric, *further):
                scores = findings.subject_scores.filter(metric=name)
                rows = own.join(scores, ["model", "variation"], maintain_order="left_right")
                if len(rows):
                    yield _curve(
                        rows.select("setting", "subject", "value", "chance", label="model"), key, name, colours
                    )


def _settings(findings: Findings, metric: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield key, model, variation and value for each variation, and for the model as written under each key."""
    scored = findings.subject_scores.filter(metric=metric).select("model", "variation").unique(maintain_order=True)
    for rows in scored.partition_by("model"):
        model, keys = rows["model"][0], dict[str, dict[str, str]]()
        for variation in rows["variation"]:
            change = findings.change_of(model, variation)
            if change.key and not change.joins_seeds:
                keys.setdefault(change.key, {})[change.value] = variation
        folder, name = findings.origins[model]
        for key, variations in keys.items():
            for value, variation in ({_as_written(folder.job, name, key): BASE} | variations).items():
                yield key, model, variation, value


def _as_written(job: dict[str, Any], model: str, key: str) -> str:
    feature, _, option = key.removeprefix("features.").rpartition(".")
    value = job.get("models", {}).get(model, {})
    if feature in job.get("features", {}):
        value, key = job["features"][feature], option
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return "as written" if value is None else value_text(value)


def _curve(rows: pl.DataFrame, key: str, metric: str, colours: dict[str, str]) -> Picture:
    measure, caption = MEASURES[metric], "Means over subjects."
    places = rows.with_columns(pl.col("setting").cast(pl.Float64, strict=False))
    points = places.filter(pl.col("setting").is_finite())
    unplaced = rows.filter(places["setting"].is_finite().not_().fill_null(True))
    if points["setting"].n_unique() > 1 and unplaced["setting"].n_unique() <= 1:
        dashed = unplaced["setting"].unique().to_list()
        axes = figures.lines(
            averaged(points, ["label", "setting"], "value", "chance"), "setting", "value", measure, colours, dashed
        )
        for label, value in averaged(unplaced, ["label"], "value").rows():
            axes.axhline(value, color=colours[label], linestyle="--", linewidth=1)
        if points["subject"].n_unique() > 1:
            caption = "Lines are means over subjects, and each pale dot is a subject."
            for own in points.partition_by("label"):
                axes.plot(own["setting"], own["value"], ".", color=colours[own["label"][0]], alpha=0.3, mew=0)
        ticks = sorted(set(points["setting"]))
        if ticks[0] > 0 and ticks[-1] / ticks[0] >= LOGARITHMIC_RANGE:
            figures.logarithmic(axes)
        axes.set_xticks(ticks[:: math.ceil(len(ticks) / 8)])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(key)
    else:
        axes = figures.bars(
            averaged(rows, ["label", "setting"], "value", "chance"), "setting", "value", measure, colours
        )
    return Picture(f"{metric}-against-{key}", f"{measure.title} against {key}", caption, figures.svg(axes), rows)
