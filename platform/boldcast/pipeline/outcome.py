"""What a finished fit leaves in its folder. The manifest is written last."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from boldcast import storage
from boldcast.job.fit import Fit
from boldcast.pipeline.bundle import DESCRIPTION

MANIFEST = "manifest.json"
SCORES = "scores.safetensors"
ARRAYS = ("scores", "ranks")
ALL = "all"


@dataclass
class Outcome:
    metrics: list[dict[str, Any]] = field(default_factory=list)  # subject, split, condition, group, metric, value
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # an encoder's test r per target, by subject
    ranks: dict[str, np.ndarray] = field(default_factory=dict)  # a decoder's rank of each test sample, by subject
    curve: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, subject: str, condition: str, group: str, values: dict[str, float], split: str = "test") -> None:
        labels = {"subject": subject, "split": split, "condition": condition, "group": group}
        self.metrics += [labels | {"metric": metric, "value": value} for metric, value in values.items()]

    def overall(self) -> list[dict[str, Any]]:
        return [row for row in self.metrics if row["condition"] == row["group"] == ALL]

    def save(self, folder: Path) -> None:
        with storage.atomic(folder / SCORES) as scratch:
            arrays = {f"{part}/{name}": values for part in ARRAYS for name, values in getattr(self, part).items()}
            safetensors.numpy.save_file(arrays, scratch)
        storage.write_json(folder / MANIFEST, {"metrics": self.metrics, "curve": self.curve, "notes": self.notes})

    @staticmethod
    def load(folder: Path) -> "Outcome":
        outcome = Outcome(**storage.read_json(folder / MANIFEST))
        for key, values in sorted(safetensors.numpy.load_file(folder / SCORES).items()):
            part, _, subject = key.partition("/")
            getattr(outcome, part)[subject] = values
        return outcome


def bundle_folder(fit: Fit) -> Path:
    return fit.folder / "bundle"


def queries_file(fit: Fit) -> Path:
    return fit.folder / "queries.safetensors"


def validation_file(fit: Fit) -> Path:
    """An ensemble member's r per target on the validation rows, by subject."""
    return fit.folder / "validation.safetensors"


def is_finished(fit: Fit) -> bool:
    """A fit that has since become a registered model or a member must be run again, for what it did not keep."""
    needed = {
        fit.folder / MANIFEST: True,
        bundle_folder(fit) / DESCRIPTION: fit.keeps_weights,
        validation_file(fit): fit.is_member and not fit.decodes,
    }
    return all(path.exists() for path, is_needed in needed.items() if is_needed)


def unfinished(fits: list[Fit]) -> list[Fit]:
    """Each once: a variation that equals its base is the same fit."""
    by_key: dict[str, Fit] = {}
    for fit in fits:
        twin = by_key.setdefault(fit.key, fit)
        if twin is not fit:
            by_key[fit.key] = replace(
                twin, is_registered=twin.is_registered or fit.is_registered, is_member=twin.is_member or fit.is_member
            )
    return [fit for fit in by_key.values() if not is_finished(fit)]
