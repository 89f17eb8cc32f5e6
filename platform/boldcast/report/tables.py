"""The result files that hold numbers."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from boldcast.fitting.result import ALL, FitResult
from boldcast.job.fit import Fit
from boldcast.job.schema import BASE
from boldcast.store.files import atomic

MOST_GROUP_SCORES = 5_000_000
FORMULA_MARK = r"([=+\-@\t\r])"
FIT_COLUMNS = {"model": pl.String, "variation": pl.String, "subject": pl.String, "fold": pl.Int64, "seed": pl.Int64}
METRIC_COLUMNS = (
    FIT_COLUMNS | dict.fromkeys(["split", "condition", "group", "metric"], pl.String) | {"value": pl.Float64}
)
SCORE_COLUMNS = FIT_COLUMNS | {"target": pl.String, "r": pl.Float64}


def metrics_table(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
    rows = [_labels(fit) | row for fit, outcome in outcomes.items() for row in outcome.metrics]
    return pl.DataFrame(rows, schema=METRIC_COLUMNS)


def scores_table(
    outcomes: Mapping[Fit, FitResult], further: Mapping[tuple[Fit, str], Mapping[str, np.ndarray]] = {}
) -> pl.DataFrame:
    """A target that has no score is null, so that means leave it out."""
    parts = [
        labelled(
            fit, pl.DataFrame({"subject": subject, "target": fit.cohort.subjects[subject].targets, "r": r})
        ).with_columns(**further.get((fit, subject), {}))
        for fit, outcome in outcomes.items()
        for subject, r in sorted(outcome.scores.items())
    ]
    return pl.concat([pl.DataFrame(schema=SCORE_COLUMNS), *parts], how="diagonal").fill_nan(None)


def rank_curves(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """For each k up to the worst rank, the share of test samples whose true segment is among the first k."""
    parts = []
    for fit, outcome in outcomes.items():
        for subject, ranks in outcome.ranks.items():
            shares = np.bincount(ranks)[1:].cumsum() / len(ranks)
            parts.append(
                labelled(fit, pl.DataFrame({"subject": subject, "k": np.arange(len(shares)) + 1, "top_k": shares}))
            )
    return pl.concat(parts or [pl.DataFrame()])


def kept_table(outcomes: Mapping[Fit, FitResult], name: str) -> pl.DataFrame:
    """One of the tables that fits keep, for all that have it."""
    parts = [labelled(fit, outcome.tables[name]) for fit, outcome in outcomes.items() if name in outcome.tables]
    return pl.concat(parts or [pl.DataFrame()])


def group_scores(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """In a large sweep, only for the first seed or, if that is still too much, for the models as written."""
    sizes = {fit: len(outcome.tables.get("groups", ())) for fit, outcome in outcomes.items()}
    first_seeds = [fit for fit in outcomes if fit.seed == 0]
    for fits in (list(outcomes), first_seeds, [fit for fit in first_seeds if fit.variation in (BASE, "ensemble")]):
        if sum(sizes[fit] for fit in fits) <= MOST_GROUP_SCORES:
            break
    return kept_table({fit: outcomes[fit] for fit in fits}, "groups")


def time_courses(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Of the first seed, in the first fold that tests each subject."""
    table = kept_table({fit: outcome for fit, outcome in outcomes.items() if fit.seed == 0}, "time_courses")
    is_first = pl.col("fold") == pl.col("fold").min().over("model", "variation", "subject")
    return table if table.is_empty() else table.filter(is_first)


def training_curves(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """A fit of several subjects has one curve, under the subject `all`."""
    parts = [
        labelled(
            fit,
            pl.DataFrame(outcome.curve).select(
                pl.int_range(1, pl.len() + 1).alias("epoch"),
                pl.all(),
                subject=pl.lit(ALL if len(fit.cohort.subjects) > 1 else next(iter(fit.cohort.subjects))),
            ),
        )
        for fit, outcome in outcomes.items()
        if outcome.curve
    ]
    return pl.concat(parts or [pl.DataFrame()], how="diagonal_relaxed")


def labelled(fit: Fit, table: pl.DataFrame) -> pl.DataFrame:
    """A table that has a `subject`, with the other columns that name its fit."""
    labels = {name: pl.lit(value, FIT_COLUMNS[name]) for name, value in _labels(fit).items()}
    return table.with_columns(**labels).select(*FIT_COLUMNS, pl.exclude(list(FIT_COLUMNS)))


def by_subject(metrics: pl.DataFrame) -> pl.DataFrame:
    """model, variation, subject, metric, value: the overall test scores, averaged over folds and seeds."""
    overall = metrics.filter(split="test", condition="all", group="all")
    return overall.group_by("model", "variation", "subject", "metric", maintain_order=True).agg(pl.col("value").mean())


def summary(metrics: pl.DataFrame) -> list[dict]:
    """For each model and variation, its number of subjects and each metric's mean over them."""
    groups = by_subject(metrics).group_by("model", "variation", maintain_order=True)
    return [
        {"model": model, "variation": variation, "subjects": rows["subject"].n_unique()}
        | dict(rows.group_by("metric").agg(pl.col("value").mean()).iter_rows())
        for (model, variation), rows in groups
    ]


def chance_of(metric: str) -> str:
    """The name of a decoder's metric's chance level."""
    return re.sub(r"(_without_neighbours|_with_distractors)?$", r"_chance\1", metric, count=1)


def with_chance(metrics: pl.DataFrame) -> pl.DataFrame:
    """A table of `metric` and `value`, with each row's `chance` beside it; null where there is none."""
    measured = {chance_of(name): name for name in metrics["metric"].unique()}
    chances = metrics.filter(pl.col("metric").is_in(measured)).with_columns(pl.col("metric").replace(measured))
    keys = [name for name in metrics.columns if name != "value"]
    return metrics.join(chances.rename({"value": "chance"}), keys, "left", maintain_order="left")


def against_noise(metrics: pl.DataFrame) -> pl.DataFrame:
    """For each encoder, the best first: its share of `significant` targets, and its scores on the reliable ones.

    Targets are counted over all the subjects who have a ceiling, and each reliable one weighs the same.
    """
    names = ["r", "targets", "significant_targets", "reliable_targets", "r_reliable", "ceiling_reliable"]
    subjects = (
        by_subject(metrics)
        .group_by("model", "variation", "subject", maintain_order=True)
        .agg(pl.col("value").filter(pl.col("metric") == name).first().alias(name) for name in names)
        .drop_nulls("r")
    )
    has_ceiling = pl.col("reliable_targets").is_not_null()
    weight = pl.col("reliable_targets").filter(pl.col("r_reliable").is_not_null())
    models = subjects.group_by("model", "variation", maintain_order=True).agg(
        pl.col("r").mean(),
        (pl.col("significant_targets") / pl.col("targets")).mean().alias("significant"),
        pl.when(has_ceiling.any()).then(pl.col("reliable_targets", "targets").filter(has_ceiling).sum()),
        (pl.col("r_reliable", "ceiling_reliable") * pl.col("reliable_targets")).sum() / weight.sum(),
    )
    normalised = pl.col("r_reliable") / pl.col("ceiling_reliable")
    return models.with_columns(r_normalised=normalised).fill_nan(None).sort("r", descending=True, maintain_order=True)


def write_tsv(table: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = pl.Series(table.columns).str.replace(f"^{FORMULA_MARK}", "'$1").to_list()
    safe = table.with_columns(cs.string().str.replace(f"^{FORMULA_MARK}", "'$1")).rename(
        dict(zip(table.columns, header, strict=True))
    )
    with atomic(path) as scratch:
        safe.write_csv(scratch, separator="\t")


def _labels(fit: Fit) -> dict[str, str | int]:
    return {"model": fit.name, "variation": fit.variation, "fold": fit.fold, "seed": fit.seed}
