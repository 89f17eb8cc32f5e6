"""Fitting a job and registering it, without Ray."""

from pathlib import Path

import numpy as np

from boldcast.fitting.result import FitResult
from boldcast.registry import client as registry
from boldcast.registry.recording import record_job
from boldcast.report.results import job_text
from boldcast.store.home import Store
from studies import fit_here, gather_inputs


def open_client():
    return registry.open_client(Store.configured())


def fitted(job, *overrides):
    """The arguments of `record_job`."""
    fits, inputs = fit_here(job, *overrides), gather_inputs(job, overrides)
    record = Path(job["study"]["root"], "job.yaml")
    record.write_text(job_text(inputs.job))
    return inputs, {fit: FitResult.load(fit.folder) for fit in fits}, [record]


def register(job, *overrides):
    return record_job(*fitted(job, *overrides))


def features_of(root):
    return {name: np.load(Path(root, f"data/{name}_s4.npy")) for name in "ab"}


def numbers(client):
    return sorted((version.name, int(version.version)) for version in client.search_model_versions())
