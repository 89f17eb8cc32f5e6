"""What a finished fit leaves in its folder. The manifest is written last."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import safetensors.numpy

from boldcast.inference.bundle import CANDIDATES, DESCRIPTION, WEIGHTS
from boldcast.job.fit import Fit
from boldcast.store.buckets.path import BucketPath
from boldcast.store.files import atomic, read_json, write_json, write_parquet
from boldcast.store.fresh import is_there
from boldcast.store.waiting import all_but

MANIFEST = "manifest.json"
SCORES = "scores.safetensors"
ARRAYS = ("scores", "ranks", "z", "r_by_part")
RECORDED = ("metrics", "curve", "notes")  # in the manifest
ALL = "all"


@dataclass
class FitResult:
    """The scores, learning curve, notes and tables of one fit."""

    metrics: list[dict[str, Any]] = field(default_factory=list)  # subject, split, condition, group, metric, value
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # an encoder's test r per target, by subject
    ranks: dict[str, np.ndarray] = field(default_factory=dict)  # a decoder's rank of each test sample, by subject
    curve: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    z: dict[str, np.ndarray] = field(default_factory=dict)  # of each of `scores`; standard normal by chance
    r_by_part: dict[str, np.ndarray] = field(default_factory=dict)  # (parts, targets), which add up to `scores`
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # small ones for the report, each with a `subject`

    def add(self, subject: str, condition: str, group: str, values: dict[str, float], split: str = "test") -> None:
        """Add a row to `metrics` for each of the values, which are given by metric."""
        labels = {"subject": subject, "split": split, "condition": condition, "group": group}
        self.metrics += [labels | {"metric": metric, "value": value} for metric, value in values.items()]

    def extend(self, name: str, subject: str, rows: pl.DataFrame) -> None:
        """Append one subject's rows to the table of this name."""
        rows = rows.with_columns(subject=pl.lit(subject))
        self.tables[name] = pl.concat([self.tables[name], rows]) if name in self.tables else rows

    def overall(self) -> list[dict[str, Any]]:
        """Return the rows of `metrics` that cover all conditions and groups."""
        return [row for row in self.metrics if row["condition"] == row["group"] == ALL]

    def save(self, folder: Path) -> None:
        """Write the result into a fit's folder, with the manifest last."""
        with atomic(folder / SCORES) as scratch:
            arrays = {f"{part}/{name}": values for part in ARRAYS for name, values in getattr(self, part).items()}
            safetensors.numpy.save_file(arrays, scratch)
        for name, table in self.tables.items():
            write_parquet(folder / f"{name}.parquet", table)
        recorded = {part: getattr(self, part) for part in RECORDED}
        write_json(folder / MANIFEST, recorded | {"tables": list(self.tables)})

    @staticmethod
    def load(folder: Path) -> FitResult:
        """Read the result from a finished fit's folder."""
        recorded = read_json(folder / MANIFEST)
        tables = {name: pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in recorded.pop("tables", [])}
        result = FitResult(**recorded, tables=tables)
        for key, values in sorted(safetensors.numpy.load_file(folder / SCORES).items()):
            part, _, subject = key.partition("/")
            getattr(result, part)[subject] = values
        return result


def bundle_folder(fit: Fit) -> Path:
    """Return the folder of the fit's bundle, which exists only if the fit keeps its weights."""
    return fit.folder / "bundle"


def checkpoint_file(fit: Fit) -> Path:
    """Return the file from which the fit's training resumes."""
    return fit.folder / "checkpoint.pt"


def remove_checkpoints(fit: Fit) -> None:
    """Delete the checkpoints of all the fit's trainings."""
    for path in fit.folder.glob("checkpoint*"):
        path.unlink(missing_ok=True)


def queries_file(fit: Fit) -> Path:
    """Return the file of a decoder's test predictions, which can be ranked against further candidates."""
    return fit.folder / "queries.safetensors"


def is_weighted_member(fit: Fit) -> bool:
    """Return whether an ensemble weighs this fit by its validation scores, as it does its encoders."""
    return fit.is_member and not fit.decodes


def validation_file(fit: Fit) -> Path:
    """Return the file of an ensemble member's (targets,) validation r for each subject."""
    return fit.folder / "validation.safetensors"


def is_whole(path: Path) -> bool:
    """Return whether a file can be opened. A crash or a full disk can cut it short even after it was renamed."""
    if not is_there(path):
        return False
    if isinstance(path, BucketPath):  # where a file is whole or absent
        return True
    try:
        if path.suffix == ".json":
            read_json(path)
        elif path.suffix == ".parquet":
            pq.read_metadata(path)
        else:
            safetensors.safe_open(path, "numpy")
    except OSError, ValueError, safetensors.SafetensorError:
        return False
    return True


def is_finished(fit: Fit) -> bool:
    """Return whether the store has all the files that the fit needs.

    A fit that has since become a registered model or an ensemble's member needs files that it did not keep.
    """
    if not is_whole(fit.folder / MANIFEST):
        return False
    tables = read_json(fit.folder / MANIFEST).get("tables", [])
    needed = {fit.folder / f"{name}.parquet": True for name in tables} | {
        fit.folder / SCORES: True,
        bundle_folder(fit) / DESCRIPTION: fit.keeps_weights,
        bundle_folder(fit) / WEIGHTS: fit.keeps_weights,
        bundle_folder(fit) / CANDIDATES: fit.is_registered and fit.decodes,
        queries_file(fit): fit.decodes,
        validation_file(fit): is_weighted_member(fit),
    }
    return all(is_whole(path) for path, is_needed in needed.items() if is_needed)


def unfinished(fits: list[Fit]) -> list[Fit]:
    """Return the fits that are not finished, one for each key. A variation that equals its base has the same key."""
    by_key: dict[str, Fit] = {}
    for fit in fits:
        twin = by_key.setdefault(fit.key, fit)
        if twin is not fit:
            by_key[fit.key] = replace(
                twin, is_registered=twin.is_registered or fit.is_registered, is_member=twin.is_member or fit.is_member
            )
    return all_but(is_finished, list(by_key.values()))
