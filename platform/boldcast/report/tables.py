"""The result files that hold numbers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from boldcast import storage
from boldcast.job.fit import Fit
from boldcast.job.schema import BASE
from boldcast.pipeline.outcome import ALL, Outcome

MOST_GROUP_SCORES = 5_000_000
FORMULA_MARK = r"([=+\-@\t\r])"
FIT_COLUMNS = {"model": pl.String, "variation": pl.String, "subject": pl.String, "fold": pl.Int64, "seed": pl.Int64}
METRIC_COLUMNS = (
    FIT_COLUMNS | dict.fromkeys(["split", "condition", "group", "metric"], pl.String) | {"value": pl.Float64}
)
SCORE_COLUMNS = FIT_COLUMNS | {"target": pl.String, "r": pl.Float64}


def metrics_table(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    rows = [_labels(fit) | row for fit, outcome in outcomes.items() for row in outcome.metrics]
    return pl.DataFrame(rows, schema=METRIC_COLUMNS)


def scores_table(
    outcomes: Mapping[Fit, Outcome], further: Mapping[tuple[Fit, str], Mapping[str, np.ndarray]] = {}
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


def rank_curves(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    """For each k up to the worst rank, the share of test samples whose true segment is among the first k."""
    parts = []
    for fit, outcome in outcomes.items():
        for subject, ranks in outcome.ranks.items():
            shares = np.bincount(ranks)[1:].cumsum() / len(ranks)
            parts.append(
                labelled(fit, pl.DataFrame({"subject": subject, "k": np.arange(len(shares)) + 1, "top_k": shares}))
            )
    return pl.concat(parts or [pl.DataFrame()])


def kept_table(outcomes: Mapping[Fit, Outcome], name: str) -> pl.DataFrame:
    """One of the tables that fits keep, for all that have it."""
    parts = [labelled(fit, outcome.tables[name]) for fit, outcome in outcomes.items() if name in outcome.tables]
    return pl.concat(parts or [pl.DataFrame()])


def group_scores(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    """In a large sweep, only for the first seed or, if that is still too much, for the models as written."""
    sizes = {fit: len(outcome.tables.get("groups", ())) for fit, outcome in outcomes.items()}
    first_seeds = [fit for fit in outcomes if fit.seed == 0]
    for fits in (list(outcomes), first_seeds, [fit for fit in first_seeds if fit.variation in (BASE, "ensemble")]):
        if sum(sizes[fit] for fit in fits) <= MOST_GROUP_SCORES:
            break
    return kept_table({fit: outcomes[fit] for fit in fits}, "groups")


def time_courses(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    """Of the first seed, in the first fold that tests each subject."""
    table = kept_table({fit: outcome for fit, outcome in outcomes.items() if fit.seed == 0}, "time_courses")
    is_first = pl.col("fold") == pl.col("fold").min().over("model", "variation", "subject")
    return table if table.is_empty() else table.filter(is_first)


def training_curves(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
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


def write_tsv(table: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = pl.Series(table.columns).str.replace(f"^{FORMULA_MARK}", "'$1").to_list()
    safe = table.with_columns(cs.string().str.replace(f"^{FORMULA_MARK}", "'$1")).rename(
        dict(zip(table.columns, header, strict=True))
    )
    with storage.atomic(path) as scratch:
        safe.write_csv(scratch, separator="\t")


def _labels(fit: Fit) -> dict[str, str | int]:
    return {"model": fit.name, "variation": fit.variation, "fold": fit.fold, "seed": fit.seed}
