"""Physiological recordings, such as a pulse."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldcast import storage
from boldcast.errors import InputError
from boldcast.study.arrays import read_series

CHANNEL = ".channel"


@dataclass(frozen=True, eq=False)
class Signal:
    times: np.ndarray
    values: np.ndarray  # (samples, channels)

    @property
    def spacing(self) -> float:
        return float(np.median(np.diff(self.times)))


def channel_track(path: Path, column: int, rate_hz: float, start: float) -> Path:
    """A track for one column of a BIDS recording. It holds all that the values depend on, as a track's file must."""
    about = {
        "path": str(path),
        "content": storage.content_key(path),
        "column": column,
        "rate_hz": rate_hz,
        "start": start,
    }
    return storage.derived(json.dumps(about), CHANNEL)


def read_signal(path: Path, rate_hz: float | None) -> Signal:
    """Samples timed by the file's `time` column or, without one, by `rate_hz`. NaN samples are left out."""
    is_channel = path.suffix == CHANNEL and path.parent.name == "derived"  # an uploaded file cannot name another
    path, times, values = _channel(**storage.read_json(path)) if is_channel else _array(path, rate_hz)
    known = np.isfinite(values).all(axis=1)
    if known.sum() < 2 or not values.shape[1] or not (np.diff(times) > 0).all():
        raise InputError(f"{path} needs a column of values, two samples or more, and times that only rise")
    return Signal(times[known], values[known])


def _array(path: Path, rate_hz: float | None) -> tuple[Path, np.ndarray, np.ndarray]:
    values, names = read_series(path)
    is_time = np.array([name.lower() == "time" for name in names])
    if is_time.any():
        times = np.asarray(values[:, is_time.argmax()], float)
    elif rate_hz:
        times = np.arange(len(values)) / rate_hz
    else:
        raise InputError(f"{path} has no `time` column; add one in seconds, or set `rate_hz` on the signal feature")
    return path, times, np.asarray(values[:, ~is_time], float)


def _channel(path: str, content: str, column: int, rate_hz: float, start: float) -> tuple[Path, np.ndarray, np.ndarray]:
    import polars as pl

    try:
        cells = pl.read_csv(path, separator="\t", has_header=False, infer_schema=False, glob=False)[:, column]
        values = cells.str.strip_chars().replace("n/a", None).cast(pl.Float64).to_numpy()
    except (pl.exceptions.PolarsError, IndexError, OSError) as error:
        raise InputError(
            f"{path} is not a BIDS recording with a column {column + 1} ({str(error).splitlines()[0]}); it needs "
            "tab-separated numbers, and no header"
        ) from None
    return Path(path), start + np.arange(len(values)) / rate_hz, values[:, None]
