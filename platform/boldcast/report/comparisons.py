"""Which model is better, by how much, and how sure that is."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import polars as pl

from boldcast.evaluation.intervals import PLACE, paired_difference
from boldcast.job.fit import Fit
from boldcast.job.schema import BASE
from boldcast.pipeline.outcome import Outcome
from boldcast.report.tables import kept_table, metrics_table, summary

Entry = tuple[str, str]  # model, variation

MOST_FOR_ALL_PAIRS = 12
PAIR_COLUMNS = dict.fromkeys(["model", "variation", "other_model", "other_variation"], pl.String)
COMPARISON_COLUMNS = (
    {"metric": pl.String}
    | PAIR_COLUMNS
    | dict.fromkeys(["difference", "low", "high"], pl.Float64)
    | {"unit": pl.String, "units": pl.Int64}
)


def comparisons_table(outcomes: Mapping[Fit, Outcome]) -> pl.DataFrame:
    """The model with the higher score is first in each pair, and the pairs of the best one come first."""
    blocks, rows = kept_table(outcomes, "blocks"), []
    if blocks.is_empty():
        return pl.DataFrame(schema=COMPARISON_COLUMNS)
    over_seeds = blocks.group_by("model", "variation", *PLACE, "content", maintain_order=True)
    entries = over_seeds.agg(pl.col("samples", "value").mean()).partition_by("model", "variation", as_dict=True)
    models = summary(metrics_table(outcomes))
    for metric in blocks["metric"].unique(maintain_order=True):
        ranked = sorted((model for model in models if metric in model), key=lambda model: -model[metric])
        for one, other in _pairs([(model["model"], model["variation"]) for model in ranked]):
            if difference := paired_difference(entries[one], entries[other]):
                rows.append((metric, *one, *other, *difference))
    return pl.DataFrame(rows, COMPARISON_COLUMNS, orient="row")


def _pairs(ranked: list[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Among many: the best against each, and each model against its own variations."""
    for one, other in combinations(ranked, 2):
        is_ablation = one[0] == other[0] and BASE in (one[1], other[1])
        if len(ranked) <= MOST_FOR_ALL_PAIRS or one == ranked[0] or is_ablation:
            yield one, other
