"""Writing a job's output folder."""

from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from boldcast import __version__
from boldcast.analyses.analysis import Analysed
from boldcast.job.schema import Job
from boldcast.report.folder import RECORDS
from boldcast.report.tables import write_tsv
from boldcast.store.files import write_json, write_parquet, write_text

RECORDED_PACKAGES = ("torch", "transformers", "av", "numpy", "ray", "mlflow")


@dataclass(frozen=True)
class Results:
    """What `boldcast.run` returns. Each of its `tables` is also an attribute, such as `scores` or `rank_curves`."""

    folder: Path
    metrics: pl.DataFrame
    tables: dict[str, pl.DataFrame] = field(repr=False)  # by file name; empty where the job did not make one
    models: dict[str, int]  # the version of each registered model
    notes: list[str]

    def __getattr__(self, name: str) -> pl.DataFrame:
        if name not in vars(self).get("tables", ()):  # an object that is being unpickled has no fields yet
            raise AttributeError(f"the results have no table '{name}'")
        return self.tables[name]


def resolved_job(job: Job) -> dict[str, Any]:
    """Return the job in full, with the versions of the packages that ran it."""
    return job.document() | {
        "versions": {"boldcast": __version__} | {each: version(each) for each in RECORDED_PACKAGES}
    }


def job_text(job: Job) -> str:
    """Return the resolved job as YAML."""
    return yaml.safe_dump(resolved_job(job), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)


def write_results(job: Job, analysed: Analysed, out: Path) -> Results:
    """Write the tables, the notes and the job to the folder `out`."""
    write_tsv(metrics := analysed.metrics, out / "metrics.tsv")
    for name, table in analysed.tables.items():
        path = out / f"{name}.parquet"
        if table.is_empty() and name != "scores":
            path.unlink(missing_ok=True)  # an earlier job's
        else:
            write_parquet(path, table)
    changes = {fit.variation: asdict(fit.change) for fit in analysed.results}
    write_json(out / RECORDS, {"notes": list(map(asdict, analysed.notes)), "variations": changes})
    write_json(out / "results.json", {"notes": (notes := list(map(str, analysed.notes)))})
    write_text(out / "job.yaml", job_text(job))
    return Results(out, metrics, analysed.tables, {}, notes)
