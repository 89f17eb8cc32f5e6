"""The Almost Stochastic Order test between models, over their seeds."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

import polars as pl

from boldcast.analyses.analysis import Analysed, Analysis
from boldcast.analyses.comparisons import PAIR_COLUMNS, Entry
from boldcast.evaluation.stochastic_order import epsilon_matrix
from boldcast.fitting.result import ALL
from boldcast.job.fit import Fit

COLUMNS = {"metric": pl.String, "condition": pl.String} | PAIR_COLUMNS | {"epsilon": pl.Float64}
SIGNS = {"r": 1, "mse": -1, "top10": 1}  # so that higher is better


class StochasticOrder(Analysis):
    """Adds the table `aso`. Each seed is one sample, and two models that no seed changes are not compared."""

    name = "aso"
    tables = ("aso",)

    def lacks(self, fits: Sequence[Fit]) -> str | None:
        trained = {(fit.name, fit.variation) for fit in fits if fit.seed and not fit.model.is_closed_form}
        if trained and len(trained | _unchanged_by_seed(fits)) > 1:
            return None
        return "two models, with `seeds` above 1 for those that are trained"

    def add_to(self, analysed: Analysed, stored: Sequence[Any]) -> None:
        fixed = _unchanged_by_seed(analysed.results)
        scores = analysed.metrics.filter(pl.col("metric").is_in(SIGNS), split="test", group=ALL)
        for keys in (["seed", "subject"], ["seed"]):
            by_key = scores.group_by("metric", "condition", "model", "variation", *keys, maintain_order=True)
            scores = by_key.agg(pl.col("value").mean())
        rows = []
        for (metric, condition), own in scores.group_by("metric", "condition", maintain_order=True):
            samples = {
                entry: SIGNS[metric] * seeds["value"].to_numpy()
                for entry, seeds in own.group_by("model", "variation", maintain_order=True)
                if len(seeds) > 1 or entry in fixed
            }
            epsilon = epsilon_matrix(list(samples.values()))
            rows += [
                (metric, condition, *one, *other, float(epsilon[row, column]))
                for (row, one), (column, other) in permutations(enumerate(samples), 2)
                if not {one, other} <= fixed
            ]
        analysed.tables["aso"] = pl.DataFrame(rows, COLUMNS, orient="row")


def _unchanged_by_seed(fits: Iterable[Fit]) -> set[Entry]:
    return {(fit.name, fit.variation) for fit in fits if fit.model.is_closed_form and not fit.members}
