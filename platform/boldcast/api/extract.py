"""The feature stage of a job."""

from collections.abc import Iterable
from pathlib import Path

from boldcast.api.inputs import make_folder, started_job
from boldcast.api.ownership import claim_folder, require_own_folder
from boldcast.engine.display import say
from boldcast.engine.executor import Executor
from boldcast.errors import WorkFailed
from boldcast.features.extraction import plan_tasks
from boldcast.job.inputs import Inputs
from boldcast.job.schema import JobSource
from boldcast.report.feature_folders import write_features
from boldcast.work import Failure


def extract(
    job: JobSource, out: str | Path | None = None, overrides: Iterable[str] = (), verbose: bool = False
) -> dict[str, Path]:
    """Compute a job's features, and return the Parquet folder of each. The arguments are those of `run`."""
    with started_job(job, overrides, out, require_own_folder, verbose, needs_bold=False) as (inputs, executor, folder):
        for note in inputs.notes:
            say(f"Note: {note}", "yellow")
        return complete_features(inputs, executor, make_folder(folder))


def complete_features(inputs: Inputs, executor: Executor, out: Path | None) -> dict[str, Path]:
    """Store the features that are missing, and copy all of them to `out`. Files that fail do not stop the others."""
    entries, failures = inputs.catalogue.entries(), [Failure("", cause) for cause in inputs.catalogue.corrupt]
    missing = [entry for entry in entries if not entry.is_complete]
    with executor.lease("extracting", (entry.key for entry in missing)):
        missing = [entry for entry in missing if not entry.is_complete]
        executor.metrics.count_cache("features", len(entries), len(missing))
        if tasks := plan_tasks(missing):
            failures += executor.extract(tasks)
        elif not failures:
            say("The features are already computed.")
        incomplete = [
            Failure(str(each.source), "some shards are missing; run again") for each in missing if not each.merge()
        ]
    folders = {}
    if out:
        claim_folder(inputs, out)
        folders = write_features(inputs, out)
    if failures or incomplete:
        raise WorkFailed(*map(str, failures or incomplete))
    return folders
