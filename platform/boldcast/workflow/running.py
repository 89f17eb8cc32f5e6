"""A whole job: extract, fit, score, register and report."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import polars as pl

from boldcast import storage
from boldcast.errors import InputError, WorkFailed
from boldcast.job.inputs import Inputs
from boldcast.job.plan import make_plan
from boldcast.job.schema import JobSource
from boldcast.pipeline.analyses import plan_analyses
from boldcast.pipeline.outcome import Outcome, is_finished
from boldcast.registry.recording import record_job
from boldcast.report.geometries import write_geometries
from boldcast.report.page import write_page
from boldcast.report.results import Results, write_results
from boldcast.study.tables import read_text
from boldcast.workflow.connecting import Connect
from boldcast.workflow.display import say
from boldcast.workflow.extracting import complete_features, output_folder, output_path
from boldcast.workflow.fitting import complete_analyses, complete_fits
from boldcast.workflow.ownership import require_own_folder, require_own_models
from boldcast.workflow.preparing import ready_inputs
from boldcast.workflow.unrecorded import check_export, predict_unrecorded

BEST_JOB = "best.yaml"


def run(job: JobSource, out: str | Path | None = None, overrides: Iterable[str] = (), verbose: bool = False) -> Results:
    """Do whatever of a job is not yet done. `job` is a YAML file or a mapping; `overrides` are `dotted.key=value`."""
    with ready_inputs(job, overrides, verbose=verbose, check=partial(require_own_names, out=out)) as (inputs, connect):
        return complete_job(inputs, connect, out, trials=None)


def complete_job(inputs: Inputs, connect: Connect, out: str | Path | None, trials: pl.DataFrame | None) -> Results:
    """`trials` are those of the search that chose this job."""
    # With a corrupt file there is no plan, but the other files' features are still worth computing.
    fits = [] if inputs.catalogue.corrupt else make_plan(inputs)
    check_export(inputs, fits)
    folder = output_folder(inputs.job.name, out)
    refuse_to_replace(folder / "job.yaml")
    if inputs.job.description:
        say(inputs.job.description.strip(), "bold")
    complete_features(inputs, folder, connect)
    failures = complete_fits(fits, connect)
    finished = [fit for fit in fits if is_finished(fit)]
    failures += complete_analyses(analyses := plan_analyses(inputs, finished), connect)
    connect.release()

    outcomes = {fit: Outcome.load(fit.folder) for fit in finished}
    failures += predict_unrecorded(inputs, finished, folder, inputs.notes)
    inputs.notes += [f"failed: {failure}" for failure in failures]
    results = write_results(inputs, outcomes, [analysis for analysis in analyses if analysis.path.exists()], folder)
    write_geometries(inputs, folder)
    _keep_search(trials, folder)
    try:
        results.models.update(record_job(inputs, outcomes, [folder / "job.yaml", folder / "metrics.tsv"]))
    except WorkFailed as error:
        failures += error.problems
    write_page(results)
    if failures:
        raise WorkFailed(*failures, f"The finished fits are reported in {folder}")
    return results


def require_own_names(inputs: Inputs, out: str | Path | None) -> None:
    """Neither the job's folder nor its models may be a different study's."""
    require_own_folder(inputs, output_path(inputs.job.name, out))
    require_own_models(inputs)


def refuse_to_replace(path: Path) -> None:
    """A job that a run wrote has `versions` and no `search`. Any other is the user's own."""
    if path.exists() and ("versions:" not in (text := read_text(path)) or "\nsearch:" in text):
        raise InputError(f"--out: the results would replace your own {path}; choose another folder")


def _keep_search(trials: pl.DataFrame | None, folder: Path) -> None:
    """An earlier search stays in the report only while the job is the one that it chose."""
    table, best, job = folder / "search.parquet", folder / BEST_JOB, read_text(folder / "job.yaml")
    if trials is not None:
        storage.write_parquet(table, trials)
        storage.write_text(best, job)
    elif not (best.exists() and read_text(best) == job):
        table.unlink(missing_ok=True)
