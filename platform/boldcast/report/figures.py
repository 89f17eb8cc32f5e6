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


def rank_curve(curves: pl.DataFrame, candidates: float) -> str:
    """Top-k against k, averaged over subjects, folds and seeds, beside chance."""
    ks = np.unique(np.geomspace(1, max(candidates, 2), 60).round())
    with matplotlib.rc_context(STYLE):
        axes = Figure(figsize=(7, 3.4), layout="constrained").subplots()
        names, lines = [], []
        for key, rows in curves.group_by("model", "variation", maintain_order=True):
            fits = [np.interp(ks, fit["k"], fit["top_k"]) for _, fit in rows.group_by("subject", "fold", "seed")]
            names.append(model_label(*map(str, key)))
            lines += axes.plot(ks, np.mean(fits, axis=0))
        lines += axes.plot(ks, np.minimum(ks / candidates, 1), color="grey", linestyle="--")
        axes.set(xlabel="k", ylabel="Top-k", ylim=(0, 1.02), xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.legend(lines, [*names, "chance"], frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        return _svg(axes)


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
