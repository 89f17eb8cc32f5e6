"""Writing a job's output folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from boldcast.analyses.analysis import Attribution, Distractors
from boldcast.analyses.ceiling import Ceiling
from boldcast.analyses.stored import Analysis
from boldcast.fitting.result import FitResult
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.schema import Job
from boldcast.report import tables
from boldcast.report.comparisons import aso_table, comparisons_table, nuisance_notes
from boldcast.report.tables import labelled, metrics_table, write_tsv
from boldcast.report.target_statistics import TargetStatistics, partition_table
from boldcast.store.files import write_json, write_parquet, write_text

RECORDED_PACKAGES = ("boldcast", "torch", "transformers", "av", "numpy", "ray", "mlflow")


@dataclass(frozen=True)
class Results:
    """What `boldcast.run` returns."""

    folder: Path
    metrics: pl.DataFrame
    scores: pl.DataFrame
    rank_curves: pl.DataFrame
    attribution: pl.DataFrame
    models: dict[str, int]  # the version of each registered model
    notes: list[str]


def resolved_job(job: Job) -> dict[str, Any]:
    return job.document() | {"versions": {package: version(package) for package in RECORDED_PACKAGES}}


def job_text(job: Job) -> str:
    return yaml.safe_dump(resolved_job(job), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)


def write_results(
    inputs: Inputs, outcomes: Mapping[Fit, FitResult], analyses: Sequence[Analysis], out: Path
) -> Results:
    def gathered(kind: type) -> list[pl.DataFrame]:
        return [
            labelled(each.fit, pl.read_parquet(each.path, glob=False)) for each in analyses if isinstance(each, kind)
        ]

    asked, statistics = inputs.job.analyses, TargetStatistics()
    if "significance" in asked:
        statistics.add_significance(outcomes)
    if "ceiling" in asked:
        statistics.add_ceilings(outcomes, [each for each in analyses if isinstance(each, Ceiling)])
    metrics = pl.concat([metrics_table(outcomes), statistics.metrics, *gathered(Distractors)], how="diagonal_relaxed")
    files = {
        "scores": tables.scores_table(outcomes, statistics.columns),
        "rank_curves": tables.rank_curves(outcomes),
        "rank_chance": tables.kept_table(outcomes, "rank_chance"),
        "attribution": pl.concat(gathered(Attribution) or [pl.DataFrame()]),
        "groups": tables.group_scores(outcomes),
        "time_courses": tables.time_courses(outcomes),
        "lag_scores": tables.kept_table(outcomes, "lag_scores"),
        "training_curves": tables.training_curves(outcomes),
        "retrieved": tables.kept_table(outcomes, "retrieved"),
        "blocks": tables.kept_table(outcomes, "blocks"),
        "comparisons": comparisons_table(outcomes),
        "partition": partition_table(outcomes if "partition" in asked else {}),
        "aso": aso_table(outcomes, metrics) if "aso" in asked else pl.DataFrame(),
    }
    notes = [*inputs.notes, *(f"{fit.name}: {note}" for fit, outcome in outcomes.items() for note in outcome.notes)]
    notes = list(dict.fromkeys([*notes, *statistics.notes, *nuisance_notes(outcomes, files["comparisons"])]))
    write_tsv(metrics, out / "metrics.tsv")
    for name, table in files.items():
        path = out / f"{name}.parquet"
        if table.is_empty() and name != "scores":
            path.unlink(missing_ok=True)  # an earlier job's
        else:
            write_parquet(path, table)
    write_json(out / "results.json", {"notes": notes})
    write_text(out / "job.yaml", job_text(inputs.job))
    return Results(out, metrics, files["scores"], files["rank_curves"], files["attribution"], {}, notes)
