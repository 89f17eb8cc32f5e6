"""The job's own copy of its features, in the output folder."""

from pathlib import Path

from boldcast import storage
from boldcast.features import store
from boldcast.job.inputs import Inputs


def write_features(inputs: Inputs, out: Path) -> dict[str, Path]:
    folders = {name: out / "features" / storage.file_name(name) for name in inputs.catalogue.features}
    for name, entries in inputs.catalogue.features.items():
        store.export(entries, folders[name])
    storage.write_json(out / "features.json", {name: str(folder) for name, folder in folders.items()})
    return folders
