"""Where decoders rank the true segment, what they retrieve, and which frames they use."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from boldcast.analyses.summaries import averaged, mean_rank_curves
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture, Table, cross_table
from boldcast.report.findings import OVERALL, Findings, among
from boldcast.report.networks import with_networks
from boldcast.report.wording import Measure

EXAMPLES, CURVE_POINTS, DENSITY_BINS = 9, 60, 12


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield the decoders' rank curves, their scores with distractors, examples and attribution."""
    leading = findings.leading("top10")
    colours = figures.colours_of(leading)
    if len(curves := among(findings["rank_curves"], leading)):
        pools = among(findings.test("candidates"), leading).filter(**OVERALL)
        yield from _rank_curves(curves, among(findings["rank_chance"], leading), pools, colours)
    if len(extended := among(findings.test("candidates_with_distractors"), leading)):
        yield _distractors(findings, extended["label"].unique(maintain_order=True).to_list(), colours)
    if len(retrieved := among(findings["retrieved"], leading)):
        yield _examples(retrieved.partition_by("label", "subject", "fold", "seed")[0])
    if len(attribution := findings["attribution"]):
        others = attribution["label"].unique(maintain_order=True)
        yield from _attribution(findings, attribution, figures.colours_of(list(dict.fromkeys([*leading, *others]))))


def _rank_curves(
    curves: pl.DataFrame, chances: pl.DataFrame, pools: pl.DataFrame, colours: dict[str, str]
) -> Iterator[Picture]:
    largest = max(*pools["value"], 2)
    ks = np.unique(np.geomspace(1, largest, CURVE_POINTS).round())
    numbers = mean_rank_curves(curves, ks)
    # A folder of an earlier version has no measured chance, which among distinct candidates is k over their number.
    plain = pools.join(chances, "label", "anti").with_columns(k=pl.concat_list(1.0, "value")).explode("k")
    chances = pl.concat([chances, plain.with_columns(top_k=pl.col("k") / pl.col("value")).select(chances.columns)])
    by_chance = mean_rank_curves(chances, ks).rename({"top_k": "chance"})
    numbers = numbers.join(by_chance, ["label", "k"], "left", maintain_order="left")
    axes = figures.lines(numbers, "k", "top_k", Measure("Top-k", "{:.0%}"), colours)
    axes.set(xlabel="k", ylim=(0, 1.02))
    figures.logarithmic(axes)
    caption = "How often the true segment is among the first k."
    yield Picture("rank-curves", "Rank curves", caption, figures.svg(axes), numbers)

    # Rank k stands for the span from k to k + 1, so a bin from a to b holds the ranks a to b − 1.
    borders = np.unique(np.geomspace(1, largest + 1, DENSITY_BINS + 1).round())
    first, stop, share = (pl.col("k") + 1).shift(), pl.col("k") + 1, pl.col("top_k").diff()
    numbers = mean_rank_curves(curves, borders - 1).select(
        "label",
        first_rank=first.over("label"),
        last_rank="k",
        rank=(first * stop).sqrt().over("label"),
        density=(share / (stop / first).log10()).over("label"),
    )
    axes = figures.lines(numbers.drop_nulls(), "rank", "density", Measure("Share per decade of rank"), colours)
    axes.set(xlabel="Rank of the true segment", ylim=(0, None))
    figures.logarithmic(axes)
    caption = "Where the true segment falls, in bins on a logarithmic scale. A good decoder’s weight is at the left."
    yield Picture("rank-density", "Density of ranks", caption, figures.svg(axes), numbers.drop_nulls())


def _distractors(findings: Findings, labels: list[str], colours: dict[str, str]) -> Picture:
    means = averaged(among(findings.subject_scores, labels), ["label", "metric"], "value")
    wide = means.pivot("metric", index="label", values="value")
    names = {name: name for name in ("candidates", "top10", "median_relative_rank")} | {"chance": "top10_chance"}
    numbers = pl.concat(
        wide.select("label", **{column: name + suffix for column, name in names.items()})
        for suffix in ("", "_with_distractors")
    )
    axes = figures.lines(numbers, "candidates", "top10", Measure("Top-10", "{:.1%}"), colours)
    axes.set(xlabel="Candidates", ylim=(0, None))
    caption = "The test pool alone, and with every segment of the distractors added."
    return Picture("distractors", "Top-10 against the size of the pool", caption, figures.svg(axes), numbers)


def _examples(fit: pl.DataFrame) -> Table:
    """List segments that are spread evenly over the ranks, so that the table does not flatter."""
    ordered = fit.drop_nulls("rank").sort("rank", maintain_order=True)
    ordered = spoken if len(spoken := ordered.filter(pl.col("words") != "")) else ordered
    numbers = ordered[np.unique(np.linspace(0, len(ordered) - 1, EXAMPLES).round().astype(int))]

    def segment(row: dict, side: str) -> list[str]:
        place = f"{row[side + 'stimulus']}, {row[side + 'start']:.1f}–{row[side + 'end']:.1f}\u00a0s"
        return [place, row[side + "words"] or ""]

    rows = [[f"{row['rank']:,.0f}", *segment(row, ""), *segment(row, "best_")] for row in numbers.to_dicts()]
    caption = (
        f"A sample of subject {fit['subject'][0]}’s test steps under {fit['label'][0]}, from good ranks to bad. "
        "retrieved.parquet has more."
    )
    header = ["Rank", "True segment", "True words", "First choice", "Its words"]
    return Table("retrieved", "Retrieved segments", caption, header, rows, numbers, text_columns=(0, 1, 2, 3, 4))


def _attribution(findings: Findings, attribution: pl.DataFrame, colours: dict[str, str]) -> Iterator[Block]:
    magnitude = pl.col("magnitude")
    shares = attribution.with_columns(share=(magnitude / magnitude.sum().over("label", "subject")).fill_nan(None))

    def summed(table: pl.DataFrame, key: str) -> pl.DataFrame:
        sums = table.group_by("label", "subject", key, maintain_order=True).agg(pl.col("share").sum())
        return averaged(sums, ["label", key], "share")

    numbers = summed(shares, "frame")
    axes = figures.lines(numbers, "frame", "share", Measure("Share of attribution", "{:.0%}"), colours)
    axes.set(xlabel="Frame, from the centre of the window", ylim=(0, None), xticks=numbers["frame"].unique())
    caption = "The size of the integrated gradients of the loss, summed over targets."
    yield Picture("attribution-by-frame", "Attribution by frame", caption, figures.svg(axes), numbers)
    if len(networked := with_networks(findings, shares)):
        numbers, keys = summed(networked, "network"), ("network", "label", "share")
        caption = "Each network’s share. A network with more targets tends to get more."
        yield cross_table("attribution-by-network", "Attribution by network", caption, numbers, keys, "{:.1%}", None)
    if not any(
        findings.folder_of(label).geometry_files(subject)
        for label, subject in shares["label", "subject"].unique().rows()
    ):
        yield _by_target(among(attribution, list(colours)).partition_by("label", "subject")[0])


def _by_target(own: pl.DataFrame) -> Picture:
    """Draw the attribution as a matrix, for a study that has no geometry."""
    numbers = own.select("label", "subject", "frame", "target", "attribution", "magnitude")
    frames = numbers.sort("frame", maintain_order=True).partition_by("frame")
    axes, names = figures.new_axes(2.8), frames[0]["target"]
    matrix = np.array([frame["magnitude"].to_numpy() for frame in frames])
    image = axes.imshow(matrix, aspect="auto", cmap="viridis", vmin=0, origin="lower")
    ticks = np.unique(np.linspace(0, len(names) - 1, 4).round().astype(int))
    axes.set(xticks=ticks, xticklabels=[figures.short(name, 14) for name in names[ticks]], xlabel="Target")
    axes.set(yticks=range(len(frames)), yticklabels=[f"{frame['frame'][0]:g}" for frame in frames], ylabel="Frame")
    axes.figure.colorbar(image, ax=axes, label="Size of attribution")
    caption = f"Subject {own['subject'][0]} under {own['label'][0]}."
    return Picture("attribution-by-target", "Attribution by target and frame", caption, figures.svg(axes), numbers)
