"""The result files that hold numbers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from boldcast import storage
from boldcast.job.fit import Fit
from boldcast.pipeline.outcome import Outcome

FIT_COLUMNS = {"model": pl.String, "variation": pl.String, "subject": pl.String, "fold": pl.Int64, "seed": pl.Int64}
METRIC_COLUMNS = (
    FIT_COLUMNS | dict.fromkeys(["split", "condition", "group", "metric"], pl.String) | {"value": pl.Float64}
)
SCORE_COLUMNS = FIT_COLUMNS | {"target": pl.String, "r": pl.Float64}


def metrics_table(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    rows = [_labels(fit) | row for fit, outcome in outcomes.items() for row in outcome.metrics]
    return pl.DataFrame(rows, schema=METRIC_COLUMNS)


def scores_table(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    """A target that has no score is null, so that means leave it out."""
    parts = [
        labelled(fit, pl.DataFrame({"subject": subject, "target": fit.cohort.subjects[subject].targets, "r": r}))
        for fit, outcome in outcomes.items()
        for subject, r in sorted(outcome.scores.items())
    ]
    return pl.concat([pl.DataFrame(schema=SCORE_COLUMNS), *parts]).fill_nan(None)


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
    formula = r"^([=+\-@\t\r])"
    header = pl.Series(table.columns).str.replace(formula, "'$1").to_list()
    safe = table.with_columns(cs.string().str.replace(formula, "'$1")).rename(
        dict(zip(table.columns, header, strict=True))
    )
    with storage.atomic(path) as scratch:
        safe.write_csv(scratch, separator="\t")


def _labels(fit: Fit) -> dict[str, str | int]:
    return {"model": fit.name, "variation": fit.variation, "fold": fit.fold, "seed": fit.seed}
