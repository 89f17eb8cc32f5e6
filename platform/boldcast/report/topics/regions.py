"""Scores by network and by target, with significance, noise ceilings and the partition of variance."""

from collections.abc import Iterator

import polars as pl

from boldcast.analyses.summaries import averaged
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture, Table, cross_table, shown
from boldcast.report.findings import Findings, among
from boldcast.report.networks import with_networks
from boldcast.report.wording import MEASURES, Measure, noise_table

FEW_TARGETS, BEST_TARGETS, MOST_CONDITIONS = 24, 10, 4
NOISE_CAPTIONS = {
    "significant": "The share at q ≤ 0.05 is of a subject’s targets, with the false discovery rate controlled.",
    "reliable_targets": "Reliable targets are those whose noise ceiling is clearly above zero, counted over subjects. "
    "Normalised r is their mean r over their mean ceiling, both measured on other rows than chose the targets. The "
    "notes say where the ceiling comes from.",
}


def blocks(findings: Findings) -> Iterator[Block]:
    """Yield the encoders' scores by network and target, against noise, and divided among features."""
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
    yield from _against_noise(findings)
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


def _against_noise(findings: Findings) -> Iterator[Block]:
    if table := noise_table(findings["metrics"]):
        numbers = findings.against_noise.select("label", pl.exclude("label"))
        caption = " ".join(text for name, text in NOISE_CAPTIONS.items() if numbers[name].is_not_null().any())
        yield Table("against-noise", "Scores against noise", caption, table.header, table.rows, numbers)
    for name, folder in findings.jobs.items():
        if folder.ceiling_floor:
            yield (
                f"{name} has no normalised r here: an earlier version made it, and divided by {folder.ceiling_floor} "
                "wherever the ceiling was lower. Run the job again to get one."
            )


def _against_ceiling(scores: pl.DataFrame, colours: dict[str, str]) -> Picture:
    label, is_reliable = scores["label"][0], pl.col("r_normalised").is_not_null()
    numbers = averaged(scores, ["label", "subject", "target"], "ceiling", "r", "r_normalised")
    axes, is_dense = figures.new_axes(3.2), len(numbers) > 500
    style = {"markersize": 2 if is_dense else 4, "alpha": 0.5, "markeredgewidth": 0, "rasterized": is_dense}
    for dots, colour in ((numbers.filter(~is_reliable), figures.GREY), (numbers.filter(is_reliable), colours[label])):
        axes.plot(dots["ceiling"], dots["r"], "o", color=colour, **style)  # type: ignore[arg-type]
    axes.axline((0, 0), slope=1, color=figures.GREY, linestyle="--")
    axes.set_xlabel("Noise ceiling")
    figures.label_axis(axes.yaxis, MEASURES["r"])
    caption = (
        f"Each dot is one subject’s target under {label}; it is grey if its ceiling is not reliable. On the dashed "
        "line, r is at the ceiling."
    )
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
