"""BIDS file names, and the sidecars that a file inherits."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from boldcast.errors import InputError, some
from boldcast.study.formats.format import listing
from boldcast.study.tables import read_text

RUN_ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run")


@dataclass(frozen=True)
class BidsFile:
    """A file whose name follows BIDS, such as `sub-01_task-story_bold.nii.gz`."""

    path: Path

    @cached_property
    def entities(self) -> dict[str, str]:
        """The name's keys and values. A run's number loses its leading zeros, as in some of fMRIPrep's names."""
        pairs = [part.partition("-") for part in self.path.name.partition(".")[0].split("_")]
        return {key: value.lstrip("0") or "0" if key == "run" else value for key, dash, value in pairs if dash}

    @property
    def suffix(self) -> str:
        """The name's last part before its extension, such as `bold`."""
        return self.path.name.partition(".")[0].rpartition("_")[2]

    @property
    def extension(self) -> str:
        """Everything after the name's first dot, such as `nii.gz`."""
        return self.path.name.partition(".")[2]

    @property
    def run(self) -> tuple[tuple[str, str], ...]:
        """The entities that identify the file's run, in BIDS order."""
        return tuple((key, self.entities[key]) for key in RUN_ENTITIES if key in self.entities)

    def applies_to(self, entities: dict[str, str]) -> bool:
        """Return whether a file with these entities inherits from this one."""
        return self.entities.items() <= entities.items()


class Tree:
    """A BIDS folder, each of whose subfolders is listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listed: dict[Path, list[BidsFile]] = {}

    def files(self, folder: Path) -> list[BidsFile]:
        """Return the files in one folder, including those that are not downloaded."""
        if folder not in self._listed:
            self._listed[folder] = [BidsFile(path) for path in listing(folder, "*.*")]
        return self._listed[folder]

    def functional(self) -> list[BidsFile]:
        """Return the files in the `func` folders of every subject and session."""
        folders = [*listing(self.root, "sub-*/func"), *listing(self.root, "sub-*/ses-*/func")]
        return [file for folder in folders for file in self.files(folder)]

    def levels(self, entities: dict[str, str]) -> list[Path]:
        """Return the folders from the root down to a run's own."""
        folders = [self.root]
        for name in (*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func"):
            folders.append(folders[-1] / name)
        return folders

    def inherited(self, entities: dict[str, str], suffix: str, extension: str) -> list[Path]:
        """Return the files of this suffix and extension that a file with these entities inherits, from the top down."""
        found = []
        for folder in self.levels(entities):
            here = [file for file in self.files(folder) if (file.suffix, file.extension) == (suffix, extension)]
            paths = [file.path for file in here if file.applies_to(entities)]
            if len(paths) > 1:
                raise InputError(f"{some(paths)} both apply to one run, which BIDS forbids; merge them")
            found += paths
        return found

    def sidecar(self, entities: dict[str, str], suffix: str) -> dict[str, Any]:
        """Merge the JSON sidecars that a file inherits. A lower level overrides a higher one."""
        return {
            key: value for path in self.inherited(entities, suffix, "json") for key, value in read_sidecar(path).items()
        }


def read_sidecar(path: Path) -> dict[str, Any]:
    """Read a file that must hold one JSON object."""
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object ({error}); correct it") from None


def number(sidecar: dict[str, Any], key: str, where: object, default: Any = None) -> float:
    """Return a sidecar's value as a finite number, or raise an InputError that names `where`."""
    with suppress(TypeError, ValueError):
        if math.isfinite(value := float(sidecar.get(key, default))):
            return value
    raise InputError(f"{where}: no sidecar gives {key} as a number; add it")


def confounds_beside(bold: Path, tree: Tree) -> Path | None:
    """Return fMRIPrep's table of confounds for this run, if it is in the same folder."""
    own = BidsFile(bold)
    for file in tree.files(bold.parent) if own.run else ():
        if file.run == own.run and file.entities.get("desc") == "confounds" and file.extension == "tsv":
            return file.path
    return None


def mask_beside(bold: Path, tree: Tree) -> Path | None:
    """Return fMRIPrep's brain mask for this image, if it is in the same folder."""
    own = BidsFile(bold)
    for file in tree.files(bold.parent) if own.run and own.extension.startswith("nii") else ():
        is_mask = file.suffix == "mask" and file.extension.startswith("nii")
        if is_mask and file.entities == own.entities | {"desc": "brain"}:
            return file.path
    return None
