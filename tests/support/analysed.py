"""A job's result files, made without Ray or MLflow."""

from pathlib import Path

import polars as pl

from boldcast.analyses.analysis import analyse, plan_analyses
from boldcast.fitting.result import FitResult, unfinished
from boldcast.job.plan import make_plan
from boldcast.report.results import write_results
from boldcast.work import Worker, run_here
from studies import CPU, gather_inputs, run_fits, store_features


def results_of(job):
    inputs = gather_inputs(job)
    assert store_features(inputs.catalogue.entries()) == []
    fits = make_plan(inputs)
    assert run_fits(unfinished(fits), CPU) == []
    analyses = plan_analyses(inputs, fits)
    assert run_here([analysis for analysis in analyses if not analysis.is_done], Worker()) == []
    return write_results(
        inputs.job, analyse(inputs, {fit: FitResult.load(fit.folder) for fit in fits}, analyses), Path("out")
    )


def table(name):
    return pl.read_parquet(f"out/{name}.parquet")
