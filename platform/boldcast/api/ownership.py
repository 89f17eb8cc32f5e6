"""Keeping a job from replacing the results or models of a different study that has its name."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl

from boldcast.errors import InputError, WorkFailed
from boldcast.job.identity import StudyIdentity, StudyOutline, StudyRecord
from boldcast.job.inputs import Inputs
from boldcast.job.model_names import model_names
from boldcast.report.folder import Folder
from boldcast.store.files import read_json, write_json

RECORD = ".study.json"


def require_own_models(inputs: Inputs) -> None:
    """Refuse a job whose models' names belong to another study. A registry that is down is asked again later."""
    from boldcast.registry.address import Address
    from boldcast.registry.client import connection
    from boldcast.registry.ownership import Ownership

    model_names(inputs)
    if not Address.configured(inputs.store).is_new:
        with suppress(WorkFailed), connection(inputs.store) as client:
            Ownership(client, StudyIdentity(inputs)).require()


def require_own_folder(inputs: Inputs, folder: Path) -> None:
    """Refuse a folder with the results of a different study under the same job name."""
    name, earlier = _read_record(folder)
    if earlier is None:
        is_free = _has_no_other_study(StudyIdentity(inputs), folder)
    else:
        has_results = (folder / "features.json").exists() or (folder / "metrics.tsv").exists()
        is_free = name != inputs.job.name or not has_results or StudyIdentity(inputs).is_same(earlier)
    if not is_free:
        where = f", at {earlier.root}," if earlier else ""
        raise InputError(
            f"{folder} holds the results of a different study{where} whose job is also named '{inputs.job.name}'; give "
            "this job another name, as with `--set name=NAME`, and a folder of its own if you use --out"
        )


def claim_folder(inputs: Inputs, folder: Path) -> None:
    """Record whose results the folder is about to get."""
    require_own_folder(inputs, folder)
    (name, earlier), own = _read_record(folder), StudyIdentity(inputs).record
    if earlier and name == inputs.job.name and not own.bold and (folder / "metrics.tsv").exists():
        # Extraction leaves the scores in place, and they are known by their BOLD.
        own = replace(own, bold=earlier.bold, paths=earlier.paths)
    write_json(folder / RECORD, {"job": inputs.job.name, "study": asdict(own)})


def _read_record(folder: Path) -> tuple[str | None, StudyRecord | None]:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):  # from before there were records, or cut short
        saved = read_json(folder / RECORD)
        return saved["job"], StudyRecord(**saved["study"])
    return None, None


def _has_no_other_study(identity: StudyIdentity, folder: Path) -> bool:
    """For a folder without a record. One that is too damaged to tell is there to be written again."""
    try:
        files = sorted(folder.glob("features/*/*.parquet")) if (folder / "features.json").exists() else []
        stimuli = frozenset(name for path in files for name in _stimulus_of(path))
        if not (folder / "metrics.tsv").exists():
            # Features alone do not name their job, except by the default folder.
            return folder.name != identity.inputs.job.name or identity.fits_outline(StudyOutline({}, {}, stimuli, None))
        results = Folder(folder)
        if results.name != identity.inputs.job.name:
            return True
        counts = results.table("scores").group_by("subject").agg(pl.col("target").n_unique())["target"]
        targets = max(counts, default=None)
        return identity.fits_outline(StudyOutline(results.job["study"], results.job["bold"], stimuli, targets))
    except InputError, KeyError:
        return True


def _stimulus_of(features: Path) -> list[str]:
    with suppress(pl.exceptions.PolarsError):  # a file of the user's own
        return pl.read_parquet(features, columns=["stimulus"], n_rows=1, glob=False)["stimulus"].to_list()
    return []
