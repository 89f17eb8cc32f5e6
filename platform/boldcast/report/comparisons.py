"""Which model is better, by how much, and how sure that is."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, permutations

import polars as pl

from boldcast.errors import some
from boldcast.evaluation.intervals import PLACE, paired_difference
from boldcast.evaluation.stochastic_order import epsilon_matrix
from boldcast.fitting.result import ALL, FitResult
from boldcast.job.fit import Fit
from boldcast.job.plan import recorded_features
from boldcast.job.schema import BASE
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
ASO_COLUMNS = {"metric": pl.String, "condition": pl.String} | PAIR_COLUMNS | {"epsilon": pl.Float64}
ASO_SIGNS = {"r": 1, "mse": -1, "top10": 1}  # so that higher is better


def comparisons_table(outcomes: Mapping[Fit, FitResult]) -> pl.DataFrame:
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


def nuisance_notes(fits: Iterable[Fit], comparisons: pl.DataFrame) -> Iterator[str]:
    """A pulse predicts BOLD through the blood vessels, so a model that has one is judged by what it adds."""
    encoders = {(fit.name, fit.variation): fit.extractors for fit in fits if not (fit.decodes or fit.members)}
    gains = {}
    for row in comparisons.iter_rows(named=True):
        one, other = (row["model"], row["variation"]), (row["other_model"], row["other_variation"])
        for pair, sign in (((one, other), 1), ((other, one), -1)):
            ends = sorted(sign * row[end] for end in ("low", "high") if row[end] is not None)
            interval = " (95% interval {:+.3f} to {:+.3f})".format(*ends) if ends else ""
            gains[pair] = f"{sign * row['difference']:+.3f}{interval}"
    for (name, variation), features in encoders.items():
        if variation == BASE and (nuisance := recorded_features(features)):
            alone = [entry for entry, own in encoders.items() if set(own) == set(nuisance)]
            alone.sort(key=lambda entry: entry[0] != name)
            if gain := next(filter(None, (gains.get(((name, BASE), entry)) for entry in alone)), None):
                yield f"{name}: its gain in mean r over {some(nuisance)} alone is {gain}"
            else:
                yield (
                    f"{name}: {some(nuisance)} can predict BOLD without any response to the stimulus; "
                    "`analyses: [partition]` gives the gain over that alone"
                )


def aso_table(fits: Iterable[Fit], metrics: pl.DataFrame) -> pl.DataFrame:
    """Each seed is one sample. A model that no seed changes is a single point, and two such are not compared."""
    fixed = {(fit.name, fit.variation) for fit in fits if fit.model.is_closed_form and not fit.members}
    scores = metrics.filter(pl.col("metric").is_in(ASO_SIGNS), split="test", group=ALL)
    for keys in (["seed", "subject"], ["seed"]):
        by_key = scores.group_by("metric", "condition", "model", "variation", *keys, maintain_order=True)
        scores = by_key.agg(pl.col("value").mean())
    rows = []
    for (metric, condition), own in scores.group_by("metric", "condition", maintain_order=True):
        samples = {
            entry: ASO_SIGNS[metric] * seeds["value"].to_numpy()
            for entry, seeds in own.group_by("model", "variation", maintain_order=True)
            if len(seeds) > 1 or entry in fixed
        }
        epsilon = epsilon_matrix(list(samples.values()))
        rows += [
            (metric, condition, *one, *other, float(epsilon[row, column]))
            for (row, one), (column, other) in permutations(enumerate(samples), 2)
            if not {one, other} <= fixed
        ]
    return pl.DataFrame(rows, ASO_COLUMNS, orient="row")
