"""Physiological recordings, such as a pulse."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.study.arrays import read_series


@dataclass(frozen=True, eq=False)
class Signal:
    times: np.ndarray
    values: np.ndarray  # (samples, channels)

    @property
    def spacing(self) -> float:
        return float(np.median(np.diff(self.times)))


def read_signal(path: Path, rate_hz: float | None) -> Signal:
    """Samples timed by the file's `time` column or, without one, by `rate_hz`. NaN samples are left out."""
    values, names = read_series(path)
    is_time = np.array([name.lower() == "time" for name in names])
    if is_time.any():
        times = np.asarray(values[:, is_time.argmax()], float)
    elif rate_hz:
        times = np.arange(len(values)) / rate_hz
    else:
        raise InputError(f"{path} has no `time` column; add one in seconds, or set `rate_hz` on the signal feature")
    values = np.asarray(values[:, ~is_time], float)
    known = np.isfinite(values).all(axis=1)
    if known.sum() < 2 or not values.shape[1] or not (np.diff(times) > 0).all():
        raise InputError(f"{path} needs a column of values, two samples or more, and times that only rise")
    return Signal(times[known], values[known])
