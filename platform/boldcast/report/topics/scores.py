"""Scores by model, subject, condition and film."""

from collections.abc import Iterator

import polars as pl

from boldcast.analyses.comparisons import mean_interval
from boldcast.analyses.summaries import averaged
from boldcast.report import figures
from boldcast.report.blocks import Block, Picture, Table, cross_table
from boldcast.report.findings import OVERALL, Findings, among
from boldcast.report.wording import MEASURES, score_tables

MOST_BARS, MOST_CONDITIONS, MOST_MODELS = 12, 4, 40
HOW = {
    "r": "Pearson r is taken for each target over a fold’s joined test rows, then averaged over targets, folds, seeds "
    "and subjects.",
    "top10": "The candidates are a fold’s test segments, ranked by cosine. Ties count against the model. The ranks are "
    "medians, and the columns after the pool’s size are top-10. Chance is what a model’s own predictions score against "
    "the wrong segments. All are averaged over folds, seeds and subjects.",
}


def blocks(findings: Findings, metric: str) -> Iterator[Block]:
    """Yield the scores by model and subject, for the models that this metric ranks."""
    if not (everyone := findings.ranked(metric)["label"].to_list()):
        return
    leading = findings.leading(metric)
    colours = figures.colours_of(leading)
    table = next(table for table in score_tables(findings["metrics"]) if table.metric == metric)
    numbers = averaged(among(findings.subject_scores, everyone), ["label", "metric"], "value")
    yield Table(table.title.lower(), "Test scores", HOW[metric], table.header, table.rows, numbers)

    fits = among(findings.test(metric), leading)
    subjects = fits["subject"].n_unique()
    if len(everyone) > len(leading) or subjects > MOST_BARS:
        yield _by_model(findings, metric, everyone[:MOST_MODELS], colours)
    if subjects <= MOST_BARS:
        yield _by_subject(fits.filter(**OVERALL), metric, "", colours)
    if metric == "top10":
        ranks = among(findings.test("median_relative_rank"), leading).filter(**OVERALL)
        if len(ranks) and subjects <= MOST_BARS:
            yield _by_subject(ranks, "median_relative_rank", "", colours)
    elif len(spread := averaged(among(findings["scores"], leading), ["label", "subject", "target"], "r").drop_nulls()):
        caption = "Each dot is one subject’s target or, where there are many, a quantile. The bar is their mean."
        picture = figures.svg(figures.strips(spread, "label", "r", MEASURES["r"], colours))
        yield Picture("r-of-targets", "Spread over targets", caption, picture, spread)
    if subjects > 1:
        numbers = among(findings.subject_scores.filter(metric=metric), leading)
        numbers = numbers.select("subject", "label", "value", "chance").sort("subject", maintain_order=True)
        yield _table(numbers, metric, "subject", "Means over folds and seeds.")


def by_stimuli(findings: Findings) -> Iterator[Block]:
    """Yield the scores by condition, and by film or story."""
    for name, metric in (("r", "r"), ("mse", "r"), ("top10", "top10")):
        everyone, leading = findings.ranked(metric)["label"].to_list(), findings.leading(metric)
        colours = figures.colours_of(leading)
        for kind, other in (("condition", "group"), ("group", "condition")):
            rows = (
                findings.test(name)
                .filter(pl.col(kind) != "all", pl.col(other) == "all")
                .sort(kind, maintain_order=True)
            )
            if (count := rows[kind].n_unique()) < 2 or (name, kind) == ("mse", "group"):
                continue
            means = averaged(among(rows, everyone), ["label", kind], "value", "chance")
            caption = "Means over subjects."
            if rows.n_unique([kind, "subject"]) < count * rows["subject"].n_unique():
                caption += f" Not every subject was tested on each {_noun(kind)}, so differences may be between people."
            if count <= MOST_BARS:
                picture = figures.svg(figures.bars(among(means, leading), kind, "value", MEASURES[name], colours))
                title = f"{MEASURES[name].title} by {_noun(kind)}"
                yield Picture(f"{name}-by-{kind}", title, caption, picture, among(means, leading))
            yield _table(means if count <= MOST_CONDITIONS else among(means, leading), name, kind, caption, count)
            has_subjects = 1 < rows["subject"].n_unique() <= MOST_BARS
            if (name, kind) == ("r", "condition") and count <= MOST_CONDITIONS and has_subjects:
                for own in among(rows, leading).partition_by("condition"):
                    yield _by_subject(own, name, own["condition"][0], colours)


def _noun(kind: str) -> str:
    return "film or story" if kind == "group" else kind


def _table(numbers: pl.DataFrame, metric: str, kind: str, caption: str, count: int = MOST_BARS) -> Table:
    measure, keys = MEASURES[metric], ("label", kind) if count <= MOST_CONDITIONS else (kind, "label")
    title = f"{measure.title} by {_noun(kind)}"
    return cross_table(f"{metric}-by-{kind}-table", title, caption, numbers, (*keys, "value"), *measure[1:])


def _by_model(findings: Findings, metric: str, labels: list[str], colours: dict[str, str]) -> Picture:
    numbers = among(findings.subject_scores.filter(metric=metric), labels)
    numbers = numbers.select("label", "subject", "value", "chance")
    picture = figures.svg(figures.strips(numbers, "label", "value", MEASURES[metric], colours))
    caption = "Each dot is a subject, and the bar is their mean."
    caption += " The dotted mark is chance." if figures.has_chance(numbers) else ""
    return Picture(f"{metric}-by-model", f"{MEASURES[metric].title} by model", caption, picture, numbers)


def _by_subject(fits: pl.DataFrame, metric: str, condition: str, colours: dict[str, str]) -> Picture:
    value = pl.col("value")
    numbers = among(
        fits.group_by("label", "subject", maintain_order=True)
        .agg(
            value.mean(),
            low=value.mean() - value.std(),
            high=value.mean() + value.std(),
            chance=pl.col("chance").mean(),
        )
        .sort("subject"),
        list(colours),
    )
    caption = "Each subject’s mean over folds and seeds"
    caption += ", with their standard deviation." if numbers["low"].is_not_null().any() else "."
    if numbers["subject"].n_unique() > 1:
        means = [
            (own["label"][0], "Mean", *mean_interval(own["value"]), own["chance"].mean())
            for own in numbers.partition_by("label")
        ]
        numbers = pl.concat([numbers, pl.DataFrame(means, numbers.schema, orient="row")])
        if any(low is not None for *_, low, _, _ in means):
            caption += " The mean over subjects has its 95% interval."
    measure = MEASURES[metric]
    picture = figures.svg(figures.bars(numbers, "subject", "value", measure, colours))
    name, title = f"{metric}-by-subject", f"{measure.title} by subject"
    if condition:
        name, title = f"{name}-{condition}", f"{title}: {condition}"
    return Picture(name, title, caption + (" Lower is better." if measure.best == "lowest" else ""), picture, numbers)
