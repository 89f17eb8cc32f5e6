"""The user's own arrays: one row per step, or a table with `start` and `end` columns. A NaN row is absent."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from boldcast.errors import InputError
from boldcast.features.extractors.named_columns import NamedColumns
from boldcast.features.series import Rows, Steps
from boldcast.media.probe import Span
from boldcast.store.buckets.path import as_path
from boldcast.store.facts import Facts
from boldcast.store.fresh import surely_exists
from boldcast.study.arrays import Outline, Series, outline_of, read_series
from boldcast.study.clock import Stimulus
from boldcast.study.tables import column_name


class Precomputed(NamedColumns):
    """A feature that is read from the user's own array or table for each stimulus."""

    path: str = Field(
        description="The path of the array or table, relative to the study. `{stimulus}` stands for each name."
    )

    reads = None
    version = 2

    def source(self, stimulus: Stimulus, root: Path) -> Path | None:
        path = root / as_path(self.path.replace("{stimulus}", stimulus.name), "path").expanduser()
        return None if stimulus.is_recording and not surely_exists(path) else path

    def read(self, path: Path) -> tuple[Rows, float]:
        """Return the rows that are present, and the end of the last row in seconds."""
        series = read_series(path)
        values, names = series.without_times()
        if borders := _borders(names):
            starts, ends = (np.asarray(values[:, column], float) for column in borders)
            values, names = np.delete(values, borders, axis=1), np.delete(names, borders).tolist()
            if not values.size or not (np.isfinite(starts + ends) & (starts <= ends)).all():
                raise InputError(f"{path}: each row needs a start, an end that is no earlier, and values; correct it")
        else:
            steps = Steps(0, len(values), self.spacing, Span(0, math.inf))
            starts, ends = steps.starts, steps.ends
            self._check_times(path, series, starts)
        values = self.in_order(path, values, names)
        present = ~np.isnan(values).all(axis=1)
        if (broken := present & ~np.isfinite(values).all(axis=1)).any():
            raise InputError(f"{path}: row {broken.argmax()} is partly NaN or infinite; fill it, or make it all NaN")
        kept = np.flatnonzero(present)[np.lexsort((ends[present], starts[present]))]
        return Rows(starts[kept], ends[kept], np.asarray(values[kept], np.float32)), float(ends.max())

    def _check_times(self, path: Path, series: Series, starts: np.ndarray) -> None:
        """A column of times is no feature, and it must agree with the steps that the rows are taken to be."""
        for name in series.times:
            late = (series.values[:, series.names.index(name)] - starts) / self.spacing
            if np.ptp(late) > 0.5 or not -0.25 <= late[0] <= 1.25 or len(series.names) == 1:
                raise InputError(
                    f"{path}: its `{name}` column does not go from 0 in steps of {self.spacing:g} s beside columns of "
                    "values; set the feature's `step`, or replace that column with `start` and `end` in seconds"
                )

    def names_in(self, path: Path, facts: Facts) -> list[str]:
        names = outline_of(path, facts=facts).without_times().names
        borders = _borders(names)
        return [name for column, name in enumerate(names) if column not in borders]

    def cover(self, path: Path, duration: float, facts: Facts) -> Steps:
        def estimate() -> float | None:
            return outline.rows * self.spacing if (outline := self.stepped(path, facts)) else None

        end = facts.of_file(path, self.identity(), lambda: self.read(path)[1], estimate)
        return Steps.covering(Span(0.0, end), self.spacing)

    def stepped(self, path: Path, facts: Facts) -> Outline | None:
        """Return the outline of an array with a row for each step, or None for a table with times of its own."""
        outline = outline_of(path, facts=facts)
        return None if _borders(outline.names) else outline

    def expected_width(self, source: Path, facts: Facts) -> int:
        return outline_of(source, facts=facts).columns

    def compute(self, model: None, clip: tuple[Rows, float], steps: Steps) -> Rows:
        return clip[0]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"path": None}


def _borders(names: Sequence[str]) -> list[int]:
    """Return the indices of the `start` and `end` columns, if there are both."""
    spelt = [column_name(name) for name in names]
    return [spelt.index("start"), spelt.index("end")] if {"start", "end"} <= {*spelt} else []
