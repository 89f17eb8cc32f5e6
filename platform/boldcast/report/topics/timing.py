"""Predictions over time, and scores against lag."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from boldcast.analyses.summaries import averaged
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture, shown
from boldcast.report.findings import Findings, among
from boldcast.report.wording import MEASURES

MOST_TARGETS, MOST_ROWS = 3, 300


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield the best encoder's time courses, and the scores against lag."""
    leading = findings.leading("r")
    colours = figures.colours_of(leading)
    if len(courses := among(findings["time_courses"], leading)):
        yield _time_courses(courses.partition_by("label", "subject", "fold", "seed", "run")[0], colours)
    if len(lags := among(findings["lag_scores"], leading).drop_nulls("r")):
        caption = (
            "Test r when the predictions are delayed by this many rows. A peak away from 0 points to a wrong clock, "
            "or to lags that miss the response."
        )
        yield _lags(averaged(lags, ["label", "lag"], "r"), "r-against-lag", "Test r against lag", caption, colours)
        best = lags.filter(label=lags["label"][0])
        if 1 < best["subject"].n_unique() <= len(figures.COLOURS):
            numbers = averaged(best, ["label", "subject", "lag"], "r").sort("subject", "lag")
            caption = f"The same for each subject under {best['label'][0]}, as one subject’s clock can be wrong alone."
            yield _lags(numbers, "r-against-lag-by-subject", "Test r against lag, by subject", caption, {})


def _lags(numbers: pl.DataFrame, name: str, title: str, caption: str, colours: dict[str, str]) -> Picture:
    curves = numbers if colours else numbers.with_columns(label="subject")
    colours = colours or figures.colours_of(curves["label"].unique(maintain_order=True).to_list())
    axes = figures.lines(curves, "lag", "r", MEASURES["r"], colours)
    axes.axvline(0, color=figures.GREY, linestyle="--", linewidth=1)
    axes.locator_params("x", integer=True)
    axes.set_xlabel("Lag, in rows of BOLD")
    return Picture(name, title, caption, figures.svg(axes), numbers)


def _time_courses(run: pl.DataFrame, colours: dict[str, str]) -> Picture:
    label, subject, name = run.select("label", "subject", "run").row(0)
    targets = [own.sort("time").head(MOST_ROWS) for own in run.partition_by("target")[:MOST_TARGETS]]
    figure = Figure(figsize=(figures.WIDE_INCHES, 0.6 + 1.15 * len(targets)), layout="constrained")
    panels = figure.subplots(len(targets), sharex=True, squeeze=False)[:, 0]
    for axes, own in zip(panels, targets, strict=True):
        time = own["time"].to_numpy()
        steps = np.diff(time)
        gaps = np.flatnonzero(steps > 1.5 * steps.min(initial=np.inf)) + 1  # no line across rows that were not scored
        for column, colour, width in (("measured", figures.GREY, 1), ("predicted", colours[label], 1.6)):
            values = np.insert(own[column].to_numpy(), gaps, np.nan)
            axes.plot(np.insert(time, gaps, np.nan), values, color=colour, linewidth=width)
        r = own.select(pl.corr("predicted", "measured").fill_nan(None)).item()
        axes.set_title(f"Target {figures.short(own['target'][0], 60, 1)} (r = {shown(r, '{:.2f}')} in these rows)")
        axes.set_ylabel("BOLD")
        axes.margins(x=0)
        axes.locator_params("y", nbins=3)
    panels[-1].set_xlabel("Seconds into the run")
    figures.legend(panels[0], {"measured": figures.GREY, "predicted": colours[label]})
    caption = f"The targets that {label} predicts best, in test rows of subject {subject}’s run “{name}”."
    numbers = pl.concat(targets).select("label", "subject", "run", "target", "time", "predicted", "measured")
    return Picture("time-courses", "Predicted against measured", caption, figures.svg(figure), numbers, "wide")
