"""How sure a mean, or a difference between two models, is."""

import math

import polars as pl
from scipy.special import stdtrit

from boldcast.evaluation.intervals import CONFIDENCE, FEWEST_UNITS, PLACE, Difference, paired_difference
from boldcast.report.findings import OVERALL, Findings


def mean_interval(values: pl.Series) -> tuple[float, float | None, float | None]:
    """The mean, and the ends of Student's 95% interval."""
    numbers = values.to_numpy()
    mean, count = float(numbers.mean()), len(numbers)
    if count < FEWEST_UNITS:
        return mean, None, None
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * numbers.std(ddof=1) / math.sqrt(count))
    return mean, mean - half, mean + half


def margin(findings: Findings, metric: str, label: str, other: str) -> Difference:
    """The job's own paired interval. Between jobs, the same from their blocks or, without those, their subjects."""
    recorded = findings["comparisons"].filter(metric=metric)
    for row in recorded.filter(label=label, other_label=other).select(Difference._fields).rows():
        return Difference(*row)
    if same_test_data(findings, metric, label, other):
        blocks = findings["blocks"].filter(metric=metric).group_by("label", *PLACE, "content", maintain_order=True)
        means = blocks.agg(pl.col("samples", "value").mean())
        if found := paired_difference(means.filter(label=label), means.filter(label=other)):
            return found
        scores = findings.subject_scores.filter(metric=metric)
        pairs = scores.filter(label=label).join(scores.filter(label=other), "subject", maintain_order="left")
        return Difference(*mean_interval(pairs["value"] - pairs["value_right"]), "subject", len(pairs))
    overall = dict(findings.ranked(metric).select("label", "value").rows())
    return Difference(overall[label] - overall[other], None, None, "", 0)


def same_test_data(findings: Findings, metric: str, label: str, other: str) -> bool:
    """As far as a folder tells: the same subjects, stimuli and number of targets, or the same split and pool."""

    def tested(name: str) -> tuple:
        rows = findings["metrics"].filter(split="test", label=name)
        sizes = rows.filter(metric="targets" if metric == "r" else "candidates", **OVERALL)
        split = findings.folder_of(name).job.get("split", {})
        chosen = [split.get(key) for key in ("by", "test", "folds")] if split.get("by") == "time" else None
        return set(rows.select("subject", "group").rows()), set(sizes.select("subject", "value").rows()), chosen

    return tested(label) == tested(other)
