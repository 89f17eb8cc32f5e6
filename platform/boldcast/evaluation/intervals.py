"""Paired intervals for the difference between two models, from how it varies over subjects, runs or blocks."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

CONFIDENCE = 0.95
FEWEST_UNITS = 3
SHORTEST_BLOCK = 30.0  # seconds; longer than a haemodynamic response
MOST_BLOCKS = 8  # in a run

PLACE = ["subject", "fold", "run", "block"]
# Runs that present the same stimuli share their luck, so they are one unit.
UNITS = {"subject": ["subject"], "run": ["content"], "block": ["content", "fold", "block"]}


class Difference(NamedTuple):
    """A difference of two mean scores, with its interval over `units` of the kind `unit`, if there are enough."""

    difference: float
    low: float | None
    high: float | None
    unit: str
    units: int


def blocks_of(mask: np.ndarray, spacing: float) -> np.ndarray:
    """Divide a run's (rows,) mask into contiguous blocks of equal size, and return each row's block."""
    rows = int(mask.sum())
    count = max(1, min(int(rows * spacing / SHORTEST_BLOCK), MOST_BLOCKS))
    return (mask.cumsum() - 1).clip(0) * count // rows


def paired_difference(one: pl.DataFrame, other: pl.DataFrame) -> Difference | None:
    """Return `one` less `other`, over the blocks that both were tested on, or None if there are none.

    Each table has `PLACE`, `content`, `samples` and `value`, whose mean by `samples` is a subject's score in a fold.
    The standard error is the jackknife's over whole units, with Student's t: a bootstrap of a few is far too narrow.
    """
    both = one.join(other, on=PLACE, suffix="_other")
    if both.is_empty():
        return None
    unit = next((name for name, keys in UNITS.items() if both.n_unique(keys) >= FEWEST_UNITS), "block")
    means, deviations = [], []
    for side in ("", "_other"):
        samples, value = pl.col("samples" + side), pl.col("value" + side)
        in_subject = samples / samples.sum().over("subject", "fold") / pl.col("fold").n_unique().over("subject")
        weighted = both.with_columns(weight=in_subject).with_columns(part=pl.col("weight") * value)
        subjects = both["subject"].n_unique()
        means.append(float(weighted["part"].sum()) / subjects)
        centre = pl.lit(means[-1]) if unit == "subject" else pl.col("part").sum().over("subject")
        deviations.append(weighted.select(pl.col("weight") * (value - centre) / subjects).to_series())
    by_unit = both.with_columns(deviation=deviations[0] - deviations[1]).group_by(UNITS[unit], maintain_order=True)
    sums, difference = by_unit.agg(pl.col("deviation").sum())["deviation"].to_numpy(), means[0] - means[1]
    if (count := len(sums)) < FEWEST_UNITS:
        return Difference(difference, None, None, unit, count)
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.sqrt(sums @ sums * count / (count - 1)))
    return Difference(difference, difference - margin, difference + margin, unit, count)
