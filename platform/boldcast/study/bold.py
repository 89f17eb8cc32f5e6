"""Prepares each run's BOLD once, and caches it as float32 with its target ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from boldcast import storage
from boldcast.errors import InputError
from boldcast.options import Options
from boldcast.study.arrays import read_series

VERSION = 1
FEWEST_ROWS = 3
TARGETS_AT_ONCE = 4096
FLAT = 1e-6  # variation below this share of a target's level is rounding


class BoldRecipe(Options):
    detrend: bool = True  # remove each run's linear trend
    standardize: bool = True  # z-score each run
    average: PositiveInt = 1  # replace each group of this many rows by its mean

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """Prepared (rows, targets) float32.

        A row that is NaN throughout is censored: it keeps its place and stays NaN. A target that is constant, or
        NaN in any other row, becomes NaN throughout.
        """
        rows = len(raw) // self.average
        raw = raw[: rows * self.average]
        kept = np.isfinite(raw).any(axis=1).reshape(rows, self.average).all(axis=1)
        prepared = np.full((rows, raw.shape[1]), np.nan, np.float32)
        if kept.sum() < FEWEST_ROWS:
            return prepared
        for first in range(0, raw.shape[1], TARGETS_AT_ONCE):
            targets = slice(first, first + TARGETS_AT_ONCE)
            with np.errstate(invalid="ignore", divide="ignore"):
                block = raw[:, targets].reshape(rows, self.average, -1).mean(axis=1, dtype=np.float64)
                prepared[kept, targets] = self._clean(block[kept], np.flatnonzero(kept))
        return prepared

    def _clean(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        mean = values.mean(axis=0)
        values = values - mean
        level = np.abs(mean) + values.std(axis=0)
        if self.detrend:
            ramp = rows - rows.mean()
            values -= np.outer(ramp, ramp @ values / (ramp @ ramp))
        spread = values.std(axis=0)
        values = values / spread if self.standardize else values + mean
        return np.where(spread > FLAT * level, values, np.nan)


@dataclass(frozen=True, eq=False)
class PreparedBold:
    path: Path
    targets: list[str]
    usable_targets: np.ndarray  # bool
    usable_rows: np.ndarray  # bool

    def load(self) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")


def prepare_bold(source: Path, recipe: BoldRecipe) -> PreparedBold:
    key = storage.key_of(VERSION, storage.content_key(source), source.suffix.lower(), recipe.model_dump())
    path = storage.home() / "bold" / f"{key}.npy"
    summary_path = path.with_suffix(".json")
    if not (summary_path.exists() and path.exists()):
        raw, targets = read_series(source)
        if len(raw) < FEWEST_ROWS * recipe.average:
            raise InputError(f"{source} has only {len(raw)} rows; it needs one row per volume and a column per target")
        prepared = recipe.apply(raw)
        with storage.atomic(path) as scratch, scratch.open("wb") as file:
            np.save(file, prepared)
        finite = np.isfinite(prepared)
        storage.write_json(
            summary_path,
            {
                "rows": len(prepared),
                "targets": targets,
                "unusable_targets": np.flatnonzero(~finite.any(axis=0)).tolist(),
                "unusable_rows": np.flatnonzero(~finite.any(axis=1)).tolist(),
            },
        )
    summary = storage.read_json(summary_path)
    return PreparedBold(
        path,
        summary["targets"],
        ~np.isin(np.arange(len(summary["targets"])), summary["unusable_targets"]),
        ~np.isin(np.arange(summary["rows"]), summary["unusable_rows"]),
    )
