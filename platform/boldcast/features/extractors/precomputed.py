"""The user's own arrays: one row per step, or a table with `start` and `end` columns. A NaN row is absent."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from boldcast import storage
from boldcast.errors import InputError
from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.probe import Span
from boldcast.study.arrays import Outline, outline_of, read_series
from boldcast.study.clock import Stimulus


class Precomputed(Extractor):
    path: str  # relative to the study; `{stimulus}` stands for each name

    reads = None

    def source(self, stimulus: Stimulus, root: Path) -> Path | None:
        path = root / Path(self.path.replace("{stimulus}", stimulus.name)).expanduser()
        return None if stimulus.is_recording and not path.exists() else path

    def read(self, path: Path) -> tuple[Rows, float]:
        """The rows that are present, and the end of the last row."""
        values, names = read_series(path)
        names = [name.lower() for name in names]
        if "start" in names and "end" in names:
            starts, ends = (np.asarray(values[:, names.index(name)], float) for name in ("start", "end"))
            values = values[:, [name not in ("start", "end") for name in names]]
            if not values.size or not (np.isfinite(starts + ends) & (starts <= ends)).all():
                raise InputError(f"{path}: each row needs a start, an end that is no earlier, and values; correct it")
        else:
            steps = Steps(0, len(values), self.spacing, Span(0, math.inf))
            starts, ends = steps.starts, steps.ends
        present = ~np.isnan(values).all(axis=1)
        if (broken := present & ~np.isfinite(values).all(axis=1)).any():
            raise InputError(f"{path}: row {broken.argmax()} is partly NaN or infinite; fill it, or make it all NaN")
        kept = np.flatnonzero(present)[np.lexsort((ends[present], starts[present]))]
        return Rows(starts[kept], ends[kept], np.asarray(values[kept], np.float32)), float(ends.max())

    def cover(self, path: Path, duration: float) -> Steps:
        def estimate() -> float | None:
            return outline.rows * self.spacing if (outline := self.stepped(path)) else None

        end = storage.remembered_of(path, self.identity(), lambda: self.read(path)[1], estimate)
        return Steps.covering(Span(0.0, end), self.spacing)

    def stepped(self, path: Path) -> Outline | None:
        """The outline of an array with a row for each step; None for a table with times of its own."""
        outline = outline_of(path)
        return None if {"start", "end"} <= {name.lower() for name in outline.names} else outline

    def compute(self, model: None, clip: tuple[Rows, float], steps: Steps) -> Rows:
        return clip[0]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"path": None}
