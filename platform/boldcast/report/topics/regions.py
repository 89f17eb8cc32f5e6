"""Scores by network and by target, with significance, noise ceilings and the partition of variance."""

from collections.abc import Iterator

import polars as pl

from boldcast.report import figures
from boldcast.report.blocks import Block, Picture, Table, cross_table, shown
from boldcast.report.findings import Findings, among, averaged
from boldcast.report.networks import with_networks
from boldcast.report.target_statistics import LEVEL
from boldcast.report.wording import MEASURES, Measure

FEW_TARGETS, BEST_TARGETS, MOST_CONDITIONS = 24, 10, 4
ANALYSED = {
    "r": ("Mean r", "{:.3f}"),
    "ceiling": ("Ceiling", "{:.3f}"),
    "r_normalised": ("Normalised r", "{:.3f}"),
    "significant": (f"q ≤ {LEVEL}", "{:.1%}"),
}


def blocks(findings: Findings) -> Iterator[Block]:
    leading = findings.leading("r")
    colours, scores = figures.colours_of(leading), among(findings["scores"], leading)
    if scores["r"].is_null().all():
        return
    if len(networked := with_networks(findings, scores)):
        numbers = averaged(networked, ["label", "network"], "r")
        caption = "Means over each network’s targets, and then over subjects."
        picture = figures.svg(figures.bars(numbers, "network", "r", MEASURES["r"], colours))
        yield Picture("r-by-network", "Test r by network", caption, picture, numbers)
        yield cross_table("r-by-network-table", "Test r by network", caption, numbers, ("network", "label", "r"))
    if {"q", "ceiling"} & set(scores.columns):
        yield _analysed(among(findings["scores"], findings.ranked("r")["label"].to_list()))
    if "ceiling" in scores.columns and len(known := scores.drop_nulls(["r", "ceiling"])):
        yield _against_ceiling(known.filter(label=known["label"][0]), colours)
    yield from _partition(findings, colours)
    yield from _targets(findings, scores, leading)


def _targets(findings: Findings, scores: pl.DataFrame, leading: list[str]) -> Iterator[Block]:
    if scores["target"].n_unique() > FEW_TARGETS:
        means = averaged(scores, ["label", "subject", "target"], "r")
        best = means.filter(label=leading[0]).drop_nulls().sort("r", descending=True, maintain_order=True)
        numbers = best.head(BEST_TARGETS)
        rows = [[target, subject, shown(r)] for _, subject, target, r in numbers.rows()]
        caption = f"Where {leading[0]} scores highest. Having been picked by their test scores, these flatter it."
        yield Table(
            "best-targets", "Best targets", caption, ["Target", "Subject", "r"], rows, numbers, text_columns=(0, 1)
        )
        return
    numbers, caption = averaged(scores, ["label", "target"], "r"), "Means over subjects."
    yield cross_table("r-by-target", "Test r by target", caption, numbers, ("target", "label", "r"))
    cells = among(findings["groups"], leading).filter(group="all")
    named = cells.filter(pl.col("condition") != "all").sort("condition", maintain_order=True)
    chosen = named if 0 < named["condition"].n_unique() <= MOST_CONDITIONS else cells.filter(condition="all")
    for own in chosen.partition_by("condition"):
        condition, numbers = own["condition"][0], averaged(own, ["label", "condition", "target"], "mse")
        title = "Test MSE by target" + ("" if condition == "all" else f": {condition}")
        keys = ("target", "label", "mse")
        yield cross_table(f"mse-by-target-{condition}", title, caption, numbers, keys, *MEASURES["mse"][1:])


def _analysed(scores: pl.DataFrame) -> Table:
    if "q" in scores.columns:
        scores = scores.with_columns(significant=pl.col("q") <= LEVEL)
    columns = {name: column for name, column in ANALYSED.items() if name in scores.columns}
    numbers = averaged(scores, ["label"], *columns)
    rows = [[row["label"], *(shown(row[name], columns[name][1]) for name in columns)] for row in numbers.to_dicts()]
    captions = {
        "ceiling": "Normalised r is each target’s r over its noise ceiling; the notes say where that comes from.",
        "significant": "The last column is the share of targets that pass a circular-shift test, with the false "
        "discovery rate controlled.",
    }
    caption = " ".join(text for name, text in captions.items() if name in columns)
    header = ["Model", *(title for title, _ in columns.values())]
    return Table("against-noise", "Scores against noise", caption, header, rows, numbers)


def _against_ceiling(scores: pl.DataFrame, colours: dict[str, str]) -> Picture:
    numbers, label = averaged(scores, ["label", "subject", "target"], "ceiling", "r"), scores["label"][0]
    axes, is_dense = figures.new_axes(3.2), len(numbers) > 500
    style = {"markersize": 2 if is_dense else 4, "alpha": 0.5, "markeredgewidth": 0, "rasterized": is_dense}
    axes.plot(numbers["ceiling"], numbers["r"], "o", color=colours[label], **style)  # type: ignore[arg-type]
    axes.axline((0, 0), slope=1, color=figures.GREY, linestyle="--")
    axes.set_xlabel("Noise ceiling")
    figures.label_axis(axes.yaxis, MEASURES["r"])
    caption = f"Each dot is one subject’s target under {label}. On the dashed line, r is at the ceiling."
    return Picture("r-against-ceiling", "Test r against the noise ceiling", caption, figures.svg(axes), numbers)


def _partition(findings: Findings, colours: dict[str, str]) -> Iterator[Block]:
    parts = among(findings["partition"], list(colours))
    if parts.is_empty():
        return
    numbers = averaged(parts, ["label", "part"], "variance")
    picture = figures.svg(figures.bars(numbers, "part", "variance", Measure("Variance explained"), colours))
    caption = "Means over targets and subjects. A negative estimate is noise or overfitting, and is left as it is."
    yield Picture("partition", "Unique and shared variance", caption, picture, numbers)
    label = parts["label"][0]
    if len(networked := with_networks(findings, parts.filter(label=label))):
        numbers, keys = averaged(networked, ["label", "network", "part"], "variance"), ("network", "part", "variance")
        yield cross_table("partition-by-network", "Variance by network", f"Under {label}.", numbers, keys, best=None)
