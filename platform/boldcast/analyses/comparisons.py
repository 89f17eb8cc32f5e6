"""Which model is better, by how much, and how sure that is."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import polars as pl
from scipy.special import stdtrit

from boldcast.analyses.analysis import Analysed, Analysis
from boldcast.analyses.summaries import summary
from boldcast.analyses.tables import kept_table, metrics_table
from boldcast.errors import some
from boldcast.evaluation.intervals import CONFIDENCE, FEWEST_UNITS, PLACE, Difference, paired_difference
from boldcast.features.extractor import Extractor
from boldcast.fitting.result import FitResult
from boldcast.job.changes import BASE
from boldcast.job.fit import Fit
from boldcast.job.schema import Job

Entry = tuple[str, str]  # model, variation

MOST_FOR_ALL_PAIRS = 12
PAIR_COLUMNS = dict.fromkeys(["model", "variation", "other_model", "other_variation"], pl.String)
COMPARISON_COLUMNS = (
    {"metric": pl.String}
    | PAIR_COLUMNS
    | dict.fromkeys(["difference", "low", "high"], pl.Float64)
    | {"unit": pl.String, "units": pl.Int64}
)


class Comparisons(Analysis):
    """Adds the table `comparisons`, of paired differences between models. It runs for every job."""

    name = "comparisons"
    tables = ("comparisons",)

    def is_asked(self, job: Job) -> bool:
        return True

    def add_to(self, analysed: Analysed, stored: Sequence[Any]) -> None:
        analysed.tables["comparisons"] = table = _table(analysed.results)
        for text in _nuisance_notes(analysed.results, table):
            analysed.add_note(text)


def recorded_features(extractors: Mapping[str, Extractor]) -> list[str]:
    """Return the features that were measured in the runs, such as a pulse, unless they all were."""
    names = [name for name, extractor in extractors.items() if extractor.reads == "signal"]
    return names if len(names) < len(extractors) else []


def mean_interval(values: pl.Series) -> tuple[float, float | None, float | None]:
    """Return the mean and the ends of Student's 95% interval, which are None for too few values."""
    numbers = values.to_numpy()
    mean, count = float(numbers.mean()), len(numbers)
    if count < FEWEST_UNITS:
        return mean, None, None
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * numbers.std(ddof=1) / math.sqrt(count))
    return mean, mean - half, mean + half


def difference_over_blocks(one: pl.DataFrame, other: pl.DataFrame) -> Difference | None:
    """Return the paired difference of two models from their rows of `blocks`, or None if they share no block."""
    return paired_difference(_over_seeds(one), _over_seeds(other))


def difference_over_subjects(one: pl.DataFrame, other: pl.DataFrame) -> Difference:
    """Return the paired difference of two models, from tables of `subject` and `value`."""
    pairs = one.join(other, "subject", maintain_order="left")
    return Difference(*mean_interval(pairs["value"] - pairs["value_right"]), "subject", len(pairs))


def _over_seeds(blocks: pl.DataFrame) -> pl.DataFrame:
    return blocks.group_by(*PLACE, "content", maintain_order=True).agg(pl.col("samples", "value").mean())


def _table(results: Mapping[Fit, FitResult]) -> pl.DataFrame:
    """Compare the pairs of models. The better is first in each pair, and the best one's pairs come first."""
    blocks, rows = kept_table(results, "blocks"), []
    if blocks.is_empty():
        return pl.DataFrame(schema=COMPARISON_COLUMNS)
    entries = {entry: _over_seeds(own) for entry, own in blocks.group_by("model", "variation")}
    models = summary(metrics_table(results))
    for metric in blocks["metric"].unique(maintain_order=True):
        ranked = sorted((model for model in models if metric in model), key=lambda model: -model[metric])
        for one, other in _pairs([(model["model"], model["variation"]) for model in ranked]):
            if difference := paired_difference(entries[one], entries[other]):
                rows.append((metric, *one, *other, *difference))
    return pl.DataFrame(rows, COMPARISON_COLUMNS, orient="row")


def _pairs(ranked: list[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Yield every pair or, among many, the best against each and each model against its own variations."""
    for one, other in combinations(ranked, 2):
        is_ablation = one[0] == other[0] and BASE in (one[1], other[1])
        if len(ranked) <= MOST_FOR_ALL_PAIRS or one == ranked[0] or is_ablation:
            yield one, other


def _nuisance_notes(fits: Iterable[Fit], comparisons: pl.DataFrame) -> Iterator[str]:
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
