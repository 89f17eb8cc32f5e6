"""A job's result files, made without Ray or MLflow."""

from pathlib import Path

import polars as pl

from boldcast.features.extraction import Models, extract_here
from boldcast.job.inputs import gather_inputs
from boldcast.job.plan import make_plan
from boldcast.pipeline.analyses import plan_analyses, run_analyses
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import Outcome, unfinished
from boldcast.report.results import write_results
from studies import CPU


def results_of(job):
    inputs = gather_inputs(job)
    assert extract_here(inputs.catalogue.entries(), Models(CPU)) == []
    fits = make_plan(inputs)
    assert run_fits(unfinished(fits), CPU) == []
    analyses = plan_analyses(inputs, fits)
    assert run_analyses([analysis for analysis in analyses if not analysis.path.exists()], CPU) == []
    return write_results(inputs, {fit: Outcome.load(fit.folder) for fit in fits}, analyses, Path("out"))


def table(name):
    return pl.read_parquet(f"out/{name}.parquet")
