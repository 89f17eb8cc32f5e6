"""The feature stage of a job."""

from collections.abc import Iterable
from pathlib import Path

from boldcast import monitoring
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.errors import InputError, Problems, WorkFailed
from boldcast.features.extraction import Reading, plan_tasks, run_here, seconds_of, shards_of, still_missing
from boldcast.job.inputs import Inputs
from boldcast.job.schema import JobSource
from boldcast.report.feature_folders import write_features
from boldcast.workflow.connecting import Connect
from boldcast.workflow.display import progress, say
from boldcast.workflow.locks import taking_turns
from boldcast.workflow.ownership import claim_folder, require_own_folder
from boldcast.workflow.preparing import ready_inputs
from boldcast.workflow.slight import is_slight_extraction


def extract(
    job: JobSource, out: str | Path | None = None, overrides: Iterable[str] = (), verbose: bool = False
) -> dict[str, Path]:
    """Compute a job's features, and return the Parquet folder of each. `job` is a YAML file or a mapping."""

    def check(inputs: Inputs) -> None:
        require_own_folder(inputs, output_path(inputs.job.name, out))

    with ready_inputs(job, overrides, needs_bold=False, verbose=verbose, check=check) as (inputs, connect):
        folder = output_folder(inputs.job.name, out)
        for note in inputs.notes:
            say(f"Note: {note}", "yellow")
        return complete_features(inputs, folder, connect)


def output_path(name: str, out: str | Path | None) -> Path:
    return Path(out or Path("results", name)).absolute()


def output_folder(name: str, out: str | Path | None) -> Path:
    folder = output_path(name, out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot make the folder {folder} ({error.strerror}); choose another") from None
    return folder


def complete_features(inputs: Inputs, out: Path, connect: Connect) -> dict[str, Path]:
    entries, failures = inputs.catalogue.entries(), list(inputs.catalogue.corrupt)
    connect.will_write(out)
    missing = [entry for entry in entries if not entry.is_complete]
    with taking_turns("extracting", (entry.key for entry in missing)):
        missing = [entry for entry in missing if not entry.is_complete]
        monitoring.count_cache("features", len(entries), len(missing))
        if tasks := plan_tasks(missing):
            failures += _extract(tasks, inputs, connect)
        elif not failures:
            say("The features are already computed.")
        incomplete = [entry for entry in missing if not entry.merge()]
        claim_folder(inputs, out)
        folders = write_features(inputs, out)
    if failures or incomplete:
        raise WorkFailed(*(failures or [f"{entry.source}: some shards are missing; run again" for entry in incomplete]))
    return folders


def _extract(tasks: list[list[Reading]], inputs: Inputs, connect: Connect) -> list[str]:
    if connect.is_optional and is_slight_extraction(tasks):
        stop_if_disk_is_full(failures := run_here(tasks, None))
        monitoring.STIMULUS_SECONDS.inc(seconds_of(tasks) - seconds_of(still_missing(tasks)))
        return failures
    problems, weight_bytes = Problems(), 0
    for extractor in {shard.extractor.model_dump_json(): shard.extractor for shard in shards_of(tasks)}.values():
        with problems.collect(inputs.job.label):
            weight_bytes += extractor.fetch()
    problems.raise_any()
    capacity = connect()
    if inputs.subjects:  # fits will follow, and this mistake should not wait for hours of extraction
        capacity.require_team(inputs.job.resources.workers_per_fit)
    from boldcast.engine import extracting

    with progress("Extracting", seconds_of(tasks)) as advance:
        return extracting.extract(tasks, weight_bytes, capacity, advance)
