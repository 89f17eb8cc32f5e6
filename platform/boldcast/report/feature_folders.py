"""The job's own copy of its features, in the output folder."""

from pathlib import Path

from boldcast.features.entries import export
from boldcast.job.inputs import Inputs
from boldcast.store.files import write_json
from boldcast.store.keys import file_name


def write_features(inputs: Inputs, out: Path) -> dict[str, Path]:
    """Copy the job's features to `out`, and return the folder of each."""
    folders = {name: out / "features" / file_name(name) for name in inputs.catalogue.features}
    for name, entries in inputs.catalogue.features.items():
        export(entries, folders[name])
    write_json(out / "features.json", {name: str(folder) for name, folder in folders.items()})
    return folders
