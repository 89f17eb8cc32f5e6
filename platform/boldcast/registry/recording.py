"""Putting a job's finished fits into MLflow."""

from collections.abc import Mapping
from pathlib import Path

from boldcast.errors import BoldcastError, WorkFailed
from boldcast.fitting.result import FitResult, bundle_folder
from boldcast.inference.bundle import DESCRIPTION, DamagedBundle
from boldcast.job.fit import Fit
from boldcast.job.identity import StudyIdentity
from boldcast.job.inputs import Inputs
from boldcast.models.one_subject import Inseparable
from boldcast.registry.client import Client, connection, writing_lock
from boldcast.registry.ownership import Ownership
from boldcast.registry.registering import PendingVersion, Registrar
from boldcast.registry.tracking import Tracker


def record_job(inputs: Inputs, results: Mapping[Fit, FitResult], files: list[Path]) -> dict[str, int]:
    """Record every fit as a run, attach `files`, and register the bundles. Returns each model's version by name."""
    try:
        with connection(inputs.store) as client, writing_lock(inputs.store):
            return _record(client, inputs, results, files)
    except BoldcastError as error:
        kept = "The fits are kept, and the next run registers them"
        raise WorkFailed(*(f"{problem.rstrip('.')}. {kept}" for problem in error.problems)) from None


def _record(client: Client, inputs: Inputs, results: Mapping[Fit, FitResult], files: list[Path]) -> dict[str, int]:
    job = inputs.job
    wanted = [
        PendingVersion(inputs, fit, subject)
        for fit in results
        if fit.is_registered
        for subject in ([None] if job.split.by == "subject" else fit.cohort.subjects)
    ]
    ownership = Ownership(client, StudyIdentity(inputs))
    ownership.require()
    for pending in wanted:
        ownership.claim(pending.name)
    tracker, registrar = Tracker(client, job.name, results), Registrar(client, inputs)
    waiting = [pending for pending in wanted if not pending.is_held_by(client, registrar.latest(pending))]
    if waiting or not tracker.is_recorded():
        runs, failures = tracker.record(files), []
        for pending in waiting:
            try:
                registrar.add(pending, results[pending.fit], runs[pending.fit])
            except DamagedBundle:
                (bundle_folder(pending.fit) / DESCRIPTION).unlink(missing_ok=True)  # marks the fit as unfinished
                failures.append(f"{pending.fit}: its saved model is damaged, and will be fitted again")
            except Inseparable as error:
                failures.append(f"models.{pending.fit.name}: {error}")
        registrar.refresh()
        if failures:
            raise WorkFailed(*failures)
    return {pending.name: registrar.number(pending) for pending in wanted}
