"""Means of the result tables over folds, seeds and subjects."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

LEAST_GAIN, LEAST_SHARE = 0.01, 0.1  # of r; a smaller rise away from lag 0 is not worth an alert
LEAST_PROMINENCE = 6  # median absolute deviations of the curve, so that noise alone raises none


def by_subject(metrics: pl.DataFrame) -> pl.DataFrame:
    """Return the overall test scores as model, variation, subject, metric and value, over folds and seeds."""
    overall = metrics.filter(split="test", condition="all", group="all")
    return overall.group_by("model", "variation", "subject", "metric", maintain_order=True).agg(pl.col("value").mean())


def summary(metrics: pl.DataFrame) -> list[dict]:
    """Return a record for each model and variation, with its number of subjects and each metric's mean."""
    groups = by_subject(metrics).group_by("model", "variation", maintain_order=True)
    return [
        {"model": model, "variation": variation, "subjects": rows["subject"].n_unique()}
        | dict(rows.group_by("metric").agg(pl.col("value").mean()).iter_rows())
        for (model, variation), rows in groups
    ]


def averaged(table: pl.DataFrame, keys: Sequence[str], *columns: str) -> pl.DataFrame:
    """Return the means of `columns` for each of `keys`. A subject counts once, whatever its folds and seeds."""
    means = pl.col(*columns).mean()
    subjects = table.group_by(list(dict.fromkeys([*keys, "subject"])), maintain_order=True).agg(means)
    return subjects.group_by(keys, maintain_order=True).agg(means)


def chance_of(metric: str) -> str:
    """Return the name of the metric that holds a decoder's metric's chance level."""
    return re.sub(r"(_without_neighbours|_with_distractors|_together)?$", r"_chance\1", metric, count=1)


def with_chance(metrics: pl.DataFrame) -> pl.DataFrame:
    """Add a column `chance` to a table of `metric` and `value`. It is null where a metric has none."""
    measured = {chance_of(name): name for name in metrics["metric"].unique()}
    chances = metrics.filter(pl.col("metric").is_in(measured)).with_columns(pl.col("metric").replace(measured))
    keys = [name for name in metrics.columns if name != "value"]
    return metrics.join(chances.rename({"value": "chance"}), keys, "left", maintain_order="left")


def against_noise(metrics: pl.DataFrame) -> pl.DataFrame:
    """Return each encoder's share of `significant` targets and its scores on reliable ones, the best first.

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


def misplaced_peaks(lag_scores: pl.DataFrame) -> dict[str, float]:
    """Return the best lag of each subject whose mean r peaks clearly away from lag 0."""
    means = lag_scores.group_by("subject", "lag").agg(pl.col("r").mean()).sort("subject", "lag")
    return {own["subject"][0]: lag for own in means.partition_by("subject") if (lag := _misplaced_peak(own))}


def _misplaced_peak(curve: pl.DataFrame) -> float:
    """Return the lag of a clear peak, or else 0."""
    lags, r = curve["lag"].to_numpy(), curve["r"].to_numpy()
    centre, above = r[np.abs(lags).argmin()], r - np.median(r)
    is_gain = r.max() > centre + max(LEAST_GAIN, LEAST_SHARE * abs(centre))
    return float(lags[r.argmax()]) if is_gain and above.max() > LEAST_PROMINENCE * np.median(np.abs(above)) else 0


def mean_rank_curves(curves: pl.DataFrame, ks: np.ndarray) -> pl.DataFrame:
    """Return the mean curves at `ks`, as label, k and top_k. Beyond a fit's worst rank its curve is 1."""
    fits = [
        pl.DataFrame({"label": fit["label"][0], "subject": fit["subject"][0], "k": ks}).with_columns(
            top_k=np.interp(ks, fit["k"], fit["top_k"], left=0)
        )
        for fit in curves.partition_by("label", "subject", "fold", "seed")
    ]
    return averaged(pl.concat(fits), ["label", "k"], "top_k")
