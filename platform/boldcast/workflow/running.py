"""A whole job: extract, fit, score, register and report."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from boldcast import storage
from boldcast.errors import InputError, WorkFailed
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs, gather_inputs
from boldcast.job.plan import make_plan
from boldcast.job.schema import JobSource
from boldcast.pipeline.analyses import plan_analyses
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.outcome import Outcome, bundle_folder, is_finished
from boldcast.pipeline.prediction import Predictor
from boldcast.pipeline.samples import FeatureReader
from boldcast.registry.recording import record_job
from boldcast.report.page import write_page
from boldcast.report.results import Results, write_results
from boldcast.study.tables import read_text
from boldcast.workflow.display import say
from boldcast.workflow.extracting import complete_features, output_folder, ray_on_demand
from boldcast.workflow.fitting import complete_fits


def run(job: JobSource, out: str | Path | None = None, overrides: Iterable[str] = (), verbose: bool = False) -> Results:
    """Do whatever of a job is not yet done. `job` is a YAML file or a mapping; `overrides` are `dotted.key=value`."""
    inputs = gather_inputs(job, overrides)
    # With a corrupt file there is no plan, but the other files' features are still worth computing.
    fits = [] if inputs.catalogue.corrupt else make_plan(inputs)
    folder = output_folder(inputs.job.name, out)
    if (record := folder / "job.yaml").exists() and "versions:" not in read_text(record):
        raise InputError(f"--out: the results would replace your own {record}; choose another folder")
    if inputs.job.description:
        say(inputs.job.description.strip(), "bold")
    with ray_on_demand(inputs.job, verbose) as connect:
        complete_features(inputs, folder, connect)
        failures = complete_fits(fits, inputs.job.resources, connect)
        finished = [fit for fit in fits if is_finished(fit)]
        analyses = plan_analyses(inputs, finished)
        if waiting := [analysis for analysis in analyses if not analysis.path.exists()]:
            from boldcast.engine.fitting import analyse_all

            say(f"Analysing {len(waiting)} fits.")
            failures += analyse_all(waiting, connect())
    outcomes = {fit: Outcome.load(fit.folder) for fit in finished}
    results = write_results(inputs, outcomes, [analysis for analysis in analyses if analysis.path.exists()], folder)
    results.notes.extend(f"failed: {failure}" for failure in dict.fromkeys(failures))
    _predict_unrecorded_runs(inputs, [fit for fit in outcomes if fit.is_registered], folder)
    try:
        results.models.update(record_job(inputs, outcomes, [folder / "job.yaml", folder / "metrics.tsv"]))
    except WorkFailed as error:
        failures += error.problems
    write_page(inputs.job, results)
    if failures:
        raise WorkFailed(*failures, f"The finished fits are reported in {folder}")
    return results


def _predict_unrecorded_runs(inputs: Inputs, fits: list[Fit], folder: Path) -> None:
    """Each registered encoder predicts the runs that have `rows` and no BOLD."""
    for fit in fits:
        is_shared = len(fit.cohort.subjects) > 1
        runs = [run for run in inputs.study.runs if not run.bold and (is_shared or run.subject in fit.cohort.subjects)]
        if not runs or Predictor(bundle := Bundle.load(bundle_folder(fit))).is_decoder:
            continue
        reader = FeatureReader(fit.entries, bundle.shape.features)
        for run in runs:
            borders = run.start + np.arange((run.rows or 0) // bundle.recipe.average + 1) * bundle.spacing
            bold = Predictor(bundle.for_subject(run.subject)).encode(
                *reader.between(run.placements, borders[:-1], borders[1:])
            )
            path = folder.joinpath("predictions", *map(storage.file_name, (fit.name, run.subject, f"{run.name}.npy")))
            with storage.atomic(path) as scratch, scratch.open("wb") as file:
                np.save(file, bold)
