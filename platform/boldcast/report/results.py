"""Writing a job's output folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
import yaml

from boldcast import storage
from boldcast.features import store
from boldcast.job.inputs import Inputs
from boldcast.job.schema import Job
from boldcast.report.tables import metrics_table, scores_table, write_tsv

if TYPE_CHECKING:
    from boldcast.job.plan import Fit
    from boldcast.pipeline.outcome import Outcome

RECORDED_PACKAGES = ("boldcast", "torch", "transformers", "av", "numpy", "ray", "mlflow")


@dataclass(frozen=True)
class Results:
    """What `boldcast.run` returns."""

    folder: Path
    metrics: pl.DataFrame
    scores: pl.DataFrame
    models: dict[str, int]  # the version of each registered model
    notes: list[str]


def resolved_job(job: Job) -> dict[str, Any]:
    return job.document() | {"versions": {package: version(package) for package in RECORDED_PACKAGES}}


def job_text(job: Job) -> str:
    return yaml.safe_dump(resolved_job(job), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)


def write_features(inputs: Inputs, out: Path) -> dict[str, Path]:
    folders = {name: out / "features" / storage.file_name(name) for name in inputs.catalogue.features}
    for name, entries in inputs.catalogue.features.items():
        store.export(entries, folders[name])
    storage.write_json(out / "features.json", {name: str(folder) for name, folder in folders.items()})
    return folders


def write_results(inputs: Inputs, outcomes: Mapping["Fit", "Outcome"], out: Path) -> Results:
    notes = [*inputs.notes, *(f"{fit.name}: {note}" for fit, outcome in outcomes.items() for note in outcome.notes)]
    results = Results(out, metrics_table(outcomes), scores_table(outcomes), {}, list(dict.fromkeys(notes)))
    write_tsv(results.metrics, out / "metrics.tsv")
    with storage.atomic(out / "scores.parquet") as scratch:
        results.scores.write_parquet(scratch)
    storage.write_text(out / "job.yaml", job_text(inputs.job))
    return results
