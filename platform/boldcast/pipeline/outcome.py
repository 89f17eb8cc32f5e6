"""What a finished fit leaves in its folder. The manifest is written last."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from boldcast import storage
from boldcast.job.plan import Fit
from boldcast.pipeline.bundle import DESCRIPTION

MANIFEST = "manifest.json"
SCORES = "scores.safetensors"
ALL = "all"


@dataclass
class Outcome:
    metrics: list[dict[str, Any]] = field(default_factory=list)  # subject, split, condition, group, metric, value
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # an encoder's test r per target, by subject
    curve: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, subject: str, condition: str, group: str, values: dict[str, float], split: str = "test") -> None:
        labels = {"subject": subject, "split": split, "condition": condition, "group": group}
        self.metrics += [labels | {"metric": metric, "value": value} for metric, value in values.items()]

    def overall(self) -> list[dict[str, Any]]:
        return [row for row in self.metrics if row["condition"] == row["group"] == ALL]

    def save(self, folder: Path) -> None:
        with storage.atomic(folder / SCORES) as scratch:
            safetensors.numpy.save_file(self.scores, scratch)
        storage.write_json(folder / MANIFEST, {"metrics": self.metrics, "curve": self.curve, "notes": self.notes})

    @staticmethod
    def load(folder: Path) -> "Outcome":
        return Outcome(scores=safetensors.numpy.load_file(folder / SCORES), **storage.read_json(folder / MANIFEST))


def bundle_folder(fit: Fit) -> Path:
    return fit.folder / "bundle"


def is_finished(fit: Fit) -> bool:
    """Only registered fits keep their weights."""
    return (fit.folder / MANIFEST).exists() and (not fit.is_registered or (bundle_folder(fit) / DESCRIPTION).exists())


def unfinished(fits: list[Fit]) -> list[Fit]:
    """Each once: a variation that equals its base is the same fit."""
    by_key = {fit.key: fit for fit in sorted(fits, key=lambda fit: fit.is_registered)}
    return [fit for fit in by_key.values() if not is_finished(fit)]
