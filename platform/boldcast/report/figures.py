"""The report's figures, as SVG."""

import io
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boldcast.report.tables import by_subject
from boldcast.report.wording import model_label

INK, ACCENT = "#24303c", "#2a6f97"
STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "svg.hashsalt": "boldcast",
}
MOST_TARGET_DOTS = 300


def subject_scores(metrics: pl.DataFrame, metric: str) -> str:
    """A dot for each subject and a bar at their mean. Retrieval is drawn beside chance."""
    scores = by_subject(metrics)
    with matplotlib.rc_context(STYLE):
        axes = _strips(
            scores.filter(metric=metric), "value", "Test r, mean over targets" if metric == "r" else "Top-10"
        )
        if metric == "top10":
            chance = scores.filter(metric="top10_chance")["value"].to_numpy().mean()
            axes.axvline(chance, color="grey", linestyle="--", label="chance")
            axes.legend(frameon=False)
        return _svg(axes)


def target_scores(scores: pl.DataFrame) -> str:
    """The spread of r over each subject's targets, averaged over folds and seeds."""
    means = scores.group_by("model", "variation", "subject", "target", maintain_order=True).agg(pl.col("r").mean())
    with matplotlib.rc_context(STYLE):
        return _svg(_strips(means.drop_nulls(), "r", "Test r of each target"))


def _strips(table: pl.DataFrame, column: str, label: str) -> Axes:
    groups = {
        model_label(*map(str, key)): rows[column].to_numpy() for key, rows in table.group_by("model", "variation")
    }
    names = sorted(groups, key=lambda name: (groups[name].mean(), name))
    axes = Figure(figsize=(7, 0.9 + 0.45 * len(names)), layout="constrained").subplots()
    random = np.random.default_rng(0)
    for height, name in enumerate(names):
        values = groups[name]
        if len(values) > MOST_TARGET_DOTS:
            values = np.quantile(values, np.linspace(0, 1, MOST_TARGET_DOTS))
        axes.scatter(values, height + random.uniform(-0.2, 0.2, len(values)), 18, ACCENT, alpha=0.55, linewidths=0)
        axes.vlines(groups[name].mean(), height - 0.32, height + 0.32, INK, linewidth=2)
    axes.axvline(0, color="lightgrey", linewidth=1, zorder=0)
    axes.set(yticks=range(len(names)), yticklabels=names, xlabel=label, ylim=(-0.6, len(names) - 0.4))
    return axes


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return text.getvalue()
