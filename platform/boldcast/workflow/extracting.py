"""The feature stage of a job."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from boldcast import monitoring
from boldcast.errors import InputError, Problems, WorkFailed
from boldcast.features.extraction import plan_tasks
from boldcast.job.inputs import Inputs, gather_inputs
from boldcast.job.schema import Job, JobSource
from boldcast.report.feature_folders import write_features
from boldcast.workflow.display import progress, say

if TYPE_CHECKING:
    from boldcast.engine.cluster import Capacity

Connect = Callable[[], "Capacity"]


def extract(
    job: JobSource, out: str | Path | None = None, overrides: Iterable[str] = (), verbose: bool = False
) -> dict[str, Path]:
    """Compute a job's features, and return the Parquet folder of each. `job` is a YAML file or a mapping."""
    inputs = gather_inputs(job, overrides, needs_bold=False)
    folder = output_folder(inputs.job.name, out)
    for note in inputs.notes:
        say(f"Note: {note}", "yellow")
    with ray_on_demand(inputs.job, verbose) as connect:
        return complete_features(inputs, folder, connect)


def output_folder(name: str, out: str | Path | None) -> Path:
    folder = Path(out or Path("results", name)).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot make the folder {folder} ({error.strerror}); choose another") from None
    return folder


@contextmanager
def ray_on_demand(job: Job, verbose: bool) -> Iterator[Connect]:
    """Yields a function that connects on its first call, so that a finished job never starts Ray."""
    with monitoring.serving_metrics(), ExitStack() as stack:

        @cache
        def connect() -> "Capacity":
            from boldcast.engine.cluster import connected

            return stack.enter_context(connected(job.resources, verbose))

        yield connect


def complete_features(inputs: Inputs, out: Path, connect: Connect) -> dict[str, Path]:
    entries, failures = inputs.catalogue.entries(), list(inputs.catalogue.corrupt)
    monitoring.count_cache("features", len(entries), sum(not entry.path.exists() for entry in entries))
    if tasks := plan_tasks(entries):
        needed = {shard.path.parents[1]: shard.extractor for task in tasks for reading in task for shard in reading}
        problems, weight_bytes = Problems(), 0
        for extractor in needed.values():
            with problems.collect(inputs.job.label):
                weight_bytes += extractor.fetch()
        problems.raise_any()
        capacity = connect()
        from boldcast.engine import extracting

        with progress("Extracting", extracting.seconds_of(tasks)) as advance:
            failures += extracting.extract(tasks, weight_bytes, capacity, advance)
    elif not failures:
        say("The features are already computed.")
    incomplete = [entry for entry in entries if not entry.merge()]
    folders = write_features(inputs, out)
    if failures or incomplete:
        raise WorkFailed(*(failures or [f"{entry.source}: some shards are missing; run again" for entry in incomplete]))
    return folders
