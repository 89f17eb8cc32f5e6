"""Downloading a job's models ahead of time. The study's files need not be there."""

from collections.abc import Iterable

from boldcast.errors import Problems
from boldcast.features.networks import hub
from boldcast.job.schema import JobSource, read_job
from boldcast.store.home import Store


def fetch_models(source: JobSource, overrides: Iterable[str] = ()) -> dict[str, int]:
    """Download the job's pretrained models, and return the bytes of each feature's weights."""
    problems, sizes, facts = Problems(), {}, Store.configured().facts
    job = read_job(source, overrides, problems)
    for name, feature in job.features.items():
        with problems.collect(f"{job.label}: features.{name}"):
            sizes[name] = feature.model_copy(update={"step": feature.step or 1.0}).pinned(job.folder, facts).fetch()
    if job.study and job.study.words:
        with problems.collect(f"{job.label}: study.transcriber"):
            sizes["transcriber"] = hub.weight_bytes(
                hub.download(*hub.pin(job.study.transcriber, None, job.folder, facts))
            )
    problems.raise_any()
    return sizes
