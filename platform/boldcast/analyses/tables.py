"""The tables that gather what each fit stored."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from boldcast.fitting.result import ALL, FitResult
from boldcast.job.fit import Fit

MOST_GROUP_SCORES = 5_000_000
FIT_COLUMNS = {"model": pl.String, "variation": pl.String, "subject": pl.String, "fold": pl.Int64, "seed": pl.Int64}
METRIC_COLUMNS = (
    FIT_COLUMNS | dict.fromkeys(["split", "condition", "group", "metric"], pl.String) | {"value": pl.Float64}
)
SCORE_COLUMNS = FIT_COLUMNS | {"target": pl.String, "r": pl.Float64}


Columns = Mapping[tuple[Fit, str], Mapping[str, np.ndarray]]  # by fit and subject, each of shape (targets,)


def fit_tables(results: Mapping[Fit, FitResult], further: Columns) -> dict[str, pl.DataFrame]:
    """Return the tables that every job has, by name. `further` has the columns that analyses add to `scores`."""
    return {
        "scores": scores_table(results, further),
        "rank_curves": rank_curves(results),
        "groups": group_scores(results),
        "time_courses": time_courses(results),
        "training_curves": training_curves(results),
    } | {name: kept_table(results, name) for name in ("rank_chance", "lag_scores", "retrieved", "blocks")}


def metrics_table(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Return the fits' metrics, with a row for each value."""
    rows = [_labels(fit) | row for fit, result in results.items() for row in result.metrics]
    return pl.DataFrame(rows, schema=METRIC_COLUMNS)


def scores_table(results: Mapping[Fit, FitResult], further: Columns) -> pl.DataFrame:
    """Return each target's test r. A target that has no score is null, so that means leave it out."""
    parts = [
        labelled(
            fit, pl.DataFrame({"subject": subject, "target": fit.cohort.subjects[subject].targets, "r": r})
        ).with_columns(**further.get((fit, subject), {}))
        for fit, result in results.items()
        for subject, r in sorted(result.scores.items())
    ]
    return pl.concat([pl.DataFrame(schema=SCORE_COLUMNS), *parts], how="diagonal").fill_nan(None)


def rank_curves(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Return the share of test samples whose true segment is among the first k, up to the worst rank."""
    parts = []
    for fit, result in results.items():
        for subject, ranks in result.ranks.items():
            shares = np.bincount(ranks)[1:].cumsum() / len(ranks)
            parts.append(
                labelled(fit, pl.DataFrame({"subject": subject, "k": np.arange(len(shares)) + 1, "top_k": shares}))
            )
    return pl.concat(parts or [pl.DataFrame()])


def kept_table(results: Mapping[Fit, FitResult], name: str) -> pl.DataFrame:
    """Join the tables of this name from all the fits that stored one."""
    parts = [labelled(fit, result.tables[name]) for fit, result in results.items() if name in result.tables]
    return pl.concat(parts or [pl.DataFrame()])


def group_scores(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Return the scores by condition and group. A large sweep keeps its first seed, or its models as written."""
    sizes = {fit: len(result.tables.get("groups", ())) for fit, result in results.items()}
    first_seeds = [fit for fit in results if fit.seed == 0]
    for fits in (list(results), first_seeds, [fit for fit in first_seeds if not fit.change.key]):
        if sum(sizes[fit] for fit in fits) <= MOST_GROUP_SCORES:
            break
    return kept_table({fit: results[fit] for fit in fits}, "groups")


def time_courses(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Return the time courses of the first seed, in the first fold that tests each subject."""
    table = kept_table({fit: result for fit, result in results.items() if fit.seed == 0}, "time_courses")
    is_first = pl.col("fold") == pl.col("fold").min().over("model", "variation", "subject")
    return table if table.is_empty() else table.filter(is_first)


def training_curves(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Return the losses of each epoch. A fit of several subjects has one curve, under the subject `all`."""
    parts = [
        labelled(
            fit,
            pl.DataFrame(result.curve).select(
                pl.int_range(1, pl.len() + 1).alias("epoch"),
                pl.all(),
                subject=pl.lit(ALL if len(fit.cohort.subjects) > 1 else next(iter(fit.cohort.subjects))),
            ),
        )
        for fit, result in results.items()
        if result.curve
    ]
    return pl.concat(parts or [pl.DataFrame()], how="diagonal_relaxed")


def labelled(fit: Fit, table: pl.DataFrame) -> pl.DataFrame:
    """Add the columns that name a fit to a table that has a `subject`."""
    labels = {name: pl.lit(value, FIT_COLUMNS[name]) for name, value in _labels(fit).items()}
    return table.with_columns(**labels).select(*FIT_COLUMNS, pl.exclude(list(FIT_COLUMNS)))


def _labels(fit: Fit) -> dict[str, str | int]:
    return {"model": fit.name, "variation": fit.variation, "fold": fit.fold, "seed": fit.seed}
