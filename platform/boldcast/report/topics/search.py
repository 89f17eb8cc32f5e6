"""The trials of a search."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from boldcast.report import figures
from boldcast.report.blocks import Block, Picture, Table, shown
from boldcast.report.findings import Findings
from boldcast.report.folder import TABLES
from boldcast.report.topics.ablations import LOGARITHMIC_RANGE
from boldcast.report.wording import MEASURES, Measure, counted

BEST_TRIALS, MOST_KEYS = 10, 8


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield a table and figures of each model's trials."""
    for job, folder in findings.jobs.items():
        for trials in folder.table("search").sort("trial").partition_by("model"):
            model = f"{job}: {trials['model'][0]}" if len(findings.jobs) > 1 else trials["model"][0]
            if trials["score"].is_not_null().any():
                yield from _search(model, trials)


def _search(model: str, trials: pl.DataFrame) -> Iterator[Block]:
    keys = [key for key in trials.columns if key not in TABLES["search"] and trials[key].is_not_null().any()]
    metric = trials["metric"].drop_nulls()[0]
    known = MEASURES.get(metric, Measure(metric, "{:.4f}"))
    measure = known._replace(title=f"Validation {known.title.removeprefix('Test ').lower().replace('mse', 'MSE')}")
    scored = trials.drop_nulls("score")
    ranked = scored.sort("best", "score", descending=[True, measure.best == "highest"], maintain_order=True)
    states = ", ".join(f"{len(own):,} {own['state'][0]}" for own in trials.partition_by("state"))
    caption = f"{counted(len(trials), 'trial')}: {states}. Scores are on validation data; the chosen trial is bold."
    rows = [
        [str(row["trial"]), *(str(row[key] or "") for key in keys), row["state"], shown(row["score"], "{:.4f}")]
        for row in ranked.head(BEST_TRIALS).to_dicts()
    ]
    header = ["Trial", *(key.removeprefix("models.") for key in keys), "State", measure.title]
    bold = frozenset((0, column) for column in range(len(header)) if ranked["best"][0])
    yield Table(f"search-{model}-trials", f"Best trials of {model}", caption, header, rows, trials, bold)

    axes = _scatter(scored, scored["trial"].to_numpy(), measure)
    so_far = (np.maximum if measure.best == "highest" else np.minimum).accumulate(scored["score"].to_numpy())
    axes.step(scored["trial"], so_far, where="post", color=figures.INK, linewidth=1, zorder=1)
    axes.set_xlabel("Trial")
    axes.locator_params("x", integer=True)
    caption = "The line is the best score so far, and the star the chosen trial. Hollow trials ended early."
    yield Picture(f"search-{model}", f"The search for {model}", caption, figures.svg(axes), scored)
    for key in keys[:MOST_KEYS]:
        if len(own := scored.drop_nulls(key)):
            title, numbers = f"Score against {key}", own.select("trial", key, "score", "state", "best")
            yield Picture(f"search-{model}-{key}", title, "Each dot is a trial.", _against(own, key, measure), numbers)


def _against(trials: pl.DataFrame, key: str, measure: Measure) -> str:
    values = trials[key].cast(pl.Float64, strict=False).to_numpy()
    if np.isfinite(values).all():
        axes = _scatter(trials, values, measure)
        if values.min() > 0 and values.max() / values.min() >= LOGARITHMIC_RANGE:
            figures.logarithmic(axes)
    else:
        names, places = np.unique(trials[key].to_list(), return_inverse=True)
        axes = _scatter(trials, places, measure)
        axes.set(xticks=range(len(names)), xlim=(-0.5, len(names) - 0.5))
        axes.set_xticklabels([figures.short(name, max(6, 48 // len(names)), 3) for name in names])
    axes.set_xlabel(figures.short(key, 56, 1))
    return figures.svg(axes)


def _scatter(trials: pl.DataFrame, places: np.ndarray, measure: Measure) -> Axes:
    axes, scores = figures.new_axes(2.6), trials["score"].to_numpy()
    best = trials["best"].to_numpy()
    whole = (trials["state"] == "complete").to_numpy()
    axes.plot(places[whole], scores[whole], "o", color=figures.COLOURS[0], markersize=5, alpha=0.8)
    axes.plot(places[~whole], scores[~whole], "o", color=figures.GREY, markersize=5, markerfacecolor="none")
    axes.plot(places[best], scores[best], "*", color=figures.COLOURS[1], markersize=14, mec=figures.INK, mew=0.6)
    figures.label_axis(axes.yaxis, measure)
    return axes
