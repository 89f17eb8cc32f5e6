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
from boldcast.registry.registering import Offer, Registrar
from boldcast.registry.tracking import Tracker


def record_job(inputs: Inputs, outcomes: Mapping[Fit, FitResult], files: list[Path]) -> dict[str, int]:
    """Track every fit and register the bundles. Returns each registered model's version."""
    try:
        with connection(inputs.store) as client, writing_lock(inputs.store):
            return _record(client, inputs, outcomes, files)
    except BoldcastError as error:
        kept = "The fits are kept, and the next run registers them"
        raise WorkFailed(*(f"{problem.rstrip('.')}. {kept}" for problem in error.problems)) from None


def _record(client: Client, inputs: Inputs, outcomes: Mapping[Fit, FitResult], files: list[Path]) -> dict[str, int]:
    job = inputs.job
    offers = [
        Offer(inputs, fit, subject)
        for fit in outcomes
        if fit.is_registered
        for subject in ([None] if job.split.by == "subject" else fit.cohort.subjects)
    ]
    ownership = Ownership(client, StudyIdentity(inputs))
    ownership.require()
    for offer in offers:
        ownership.claim(offer.name)
    tracker, registrar = Tracker(client, job.name, outcomes), Registrar(client, inputs)
    waiting = [offer for offer in offers if not offer.is_held_by(client, registrar.latest(offer))]
    if waiting or not tracker.is_recorded():
        runs, failures = tracker.record(files), []
        for offer in waiting:
            try:
                registrar.add(offer, outcomes[offer.fit], runs[offer.fit])
            except DamagedBundle:
                (bundle_folder(offer.fit) / DESCRIPTION).unlink(missing_ok=True)  # marks the fit as unfinished
                failures.append(f"{offer.fit}: its saved model is damaged, and will be fitted again")
            except Inseparable as error:
                failures.append(f"models.{offer.fit.name}: {error}")
        registrar.refresh()
        if failures:
            raise WorkFailed(*failures)
    return {offer.name: registrar.number(offer) for offer in offers}
