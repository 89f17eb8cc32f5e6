"""Putting a job's finished fits into MLflow."""

from collections.abc import Mapping
from pathlib import Path

from mlflow.exceptions import MlflowException

from boldcast.errors import WorkFailed
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.pipeline.outcome import Outcome, bundle_folder
from boldcast.registry.client import open_client, writing_lock
from boldcast.registry.tracking import Tracker
from boldcast.registry.versions import model_name, register


def record_job(inputs: Inputs, outcomes: Mapping[Fit, Outcome], files: list[Path]) -> dict[str, int]:
    """Track every fit and register the bundles. Returns each registered model's version."""
    job, versions = inputs.job, {}
    try:
        client = open_client()
        with writing_lock():
            runs = Tracker(client, job.name).record(outcomes, files)
            for fit in filter(lambda fit: fit.is_registered, outcomes):
                for subject in [None] if job.split.by == "subject" else fit.cohort.subjects:
                    name = model_name(job.name, fit.name, subject)
                    versions[name] = register(client, name, bundle_folder(fit), subject, fit.key, runs[fit])
    except MlflowException as error:
        raise WorkFailed(f"MLflow: {error.message}. The fits are kept, and the next run registers them") from error
    return versions
