"""Differences between models: paired intervals, and the Almost Stochastic Order matrix."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from boldcast.evaluation.intervals import Difference
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture
from boldcast.report.findings import Findings
from boldcast.report.wording import MEASURES, TASKS, Measure, counted

MOST_RIVALS, MOST_MATRICES, MOST_WRITTEN = 30, 8, 12


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield the best model's leads over the others, and the matrices of stochastic order."""
    for metric in TASKS:
        labels = findings.ranked(metric)["label"].to_list()
        rows = [(labels[0], other, *findings.lead(metric, labels[0], other)) for other in labels[1:][:MOST_RIVALS]]
        numbers = pl.DataFrame(
            rows, ["label", "other_label", *Difference._fields], orient="row", infer_schema_length=None
        )
        if numbers["low"].is_not_null().any():
            yield _leads(numbers, metric)
    matrices = findings["aso"].with_columns(job=pl.col("model").replace_strict(_jobs(findings), default=None))
    matrices = matrices.sort(pl.col("condition") != "all", maintain_order=True)
    for own in matrices.partition_by("job", "metric", "condition")[:MOST_MATRICES]:
        yield _matrix(own)


def _jobs(findings: Findings) -> dict[str, str]:
    names = {folder: name if len(findings.jobs) > 1 else "" for name, folder in findings.jobs.items()}
    return {model: names[folder] for model, (folder, _) in findings.origins.items()}


def _leads(numbers: pl.DataFrame, metric: str) -> Picture:
    axes, heights = figures.new_axes(0.9 + 0.38 * len(numbers)), np.arange(len(numbers))
    axes.hlines(heights, numbers["low"].to_numpy(), numbers["high"].to_numpy(), color=figures.COLOURS[0], linewidth=2)
    axes.plot(numbers["difference"], heights, "o", color=figures.INK)
    axes.axvline(0, color=figures.GREY, linestyle="--")
    figures.name_rows(axes, numbers["other_label"].to_list())
    figures.label_axis(axes.xaxis, Measure(f"Difference in {MEASURES[metric].title.lower()}", MEASURES[metric].style))
    units = dict.fromkeys(counted(count, unit) for unit, count in numbers.drop_nulls("low")["unit", "units"].rows())
    caption = (
        f"With 95% intervals, paired over {' or '.join(units)}. An interval that crosses the dashed line leaves the "
        "order open. They are not corrected for the number of models."
    )
    title = f"The lead of {numbers['label'][0]}"
    return Picture(f"{metric}-leads", title, caption, figures.svg(axes), numbers)


def _matrix(pairs: pl.DataFrame) -> Picture:
    job, metric, condition = pairs.select("job", "metric", "condition").row(0)
    labels = pl.concat([pairs["label"], pairs["other_label"]]).unique(maintain_order=True).to_list()
    numbers = pairs.select("metric", "condition", "label", "other_label", "epsilon")
    matrix = np.full((len(labels), len(labels)), np.nan)
    for label, other, epsilon in numbers.drop_nulls("epsilon")["label", "other_label", "epsilon"].rows():
        if label != other:
            matrix[labels.index(label), labels.index(other)] = epsilon
    is_large = len(labels) > 8
    axes = figures.new_axes(0.9 + 0.36 * len(labels), figures.WIDE_INCHES if is_large else figures.HALF_INCHES)
    places = np.arange(len(labels))
    cells = axes.pcolormesh(places, places, matrix, cmap="Blues_r", vmin=0, vmax=1, edgecolor=figures.PALE, lw=0.5)
    if len(labels) <= MOST_WRITTEN:
        for row, column in np.argwhere(np.isfinite(matrix)).tolist():
            colour = "white" if matrix[row, column] < 0.35 else figures.INK
            axes.text(column, row, f"{matrix[row, column]:.2f}", ha="center", va="center", color=colour, size=8)
    else:
        axes.figure.colorbar(cells, ax=axes, label="ε")
    figures.name_rows(axes, [f"{number}. {label}" for number, label in enumerate(labels, 1)])
    axes.set(xticks=places, xticklabels=places + 1, xlabel="Against model")
    axes.spines[:].set_visible(False)
    measure = MEASURES[metric].title if metric in MEASURES else metric
    about = [part for part in (job, measure, None if condition == "all" else condition) if part]
    caption = (
        "The Almost Stochastic Order test over seeds. The row’s model is better than the column’s where ε is below "
        "0.5, and surely so near 0. A blank pair was not compared."
    )
    size = "wide" if is_large else "half"
    return Picture("-".join(["aso", *about]), f"ASO: {', '.join(about)}", caption, figures.svg(axes), numbers, size)
