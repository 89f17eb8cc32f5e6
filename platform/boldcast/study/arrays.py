"""Time × series arrays, from NumPy, HDF5, MATLAB, Parquet and text files."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldcast.errors import InputError, some
from boldcast.store.buckets.path import BucketPath
from boldcast.store.facts import NO_FACTS, Facts
from boldcast.store.files import require_file
from boldcast.store.keys import fingerprint, key_of
from boldcast.study.number_tables import is_steady, read_number_table
from boldcast.study.tables import column_name

VERSION = 2  # raise it when the same file gives other columns
# What pandas and R call the row numbers that they add when they save a table.
INDEX_COLUMN = re.compile(r"|Unnamed: \d+(\.\d+)*|__index_level_\d+__|\.\.\.1")
# Names that mean the row number if the column counts up by one, and those that mean time if it only rises.
COUNTER = re.compile(
    r"#|x|i|n|id|idx|index|level_0|(row|vol|volume|scan|frame|sample|step|tr)s?(_?(no|nr|number|index))?"
)
CLOCK = re.compile(r"t|tr|(frame_)?times?|time_?(s|secs?|seconds|ms|stamps?|points?)|secs?|seconds|onsets?")
HDF5 = (".h5", ".hdf5", ".hf5")
TEXT = (".csv", ".tsv", ".txt", ".1d")
SUFFIXES = (".npy", *HDF5, ".mat", ".parquet", *TEXT)
SAMPLED_VALUES = 64
MOST_COLUMNS = 2_000_000
MOST_VALUES = 2**33


class Series(NamedTuple):
    """A (time, series) array with a name for each column."""

    values: np.ndarray  # (time, series)
    names: list[str]

    @property
    def times(self) -> list[str]:
        """The names of the columns that say when each row is."""
        named = [(column, name) for column, name in enumerate(self.names) if CLOCK.fullmatch(column_name(name))]
        steps = {name: np.diff(np.asarray(self.values[:, column], float)) for column, name in named}
        return [name for name, step in steps.items() if len(step) > 1 and step.min() >= 0 and np.median(step) > 0]

    def without_times(self) -> Series:
        """Return the series without the columns that say when each row is."""
        if not (times := self.times):
            return self
        kept = [column for column, name in enumerate(self.names) if name not in times]
        return Series(self.values[:, kept], [self.names[column] for column in kept])


class Outline(NamedTuple):
    """The shape and column names of an array in a file."""

    rows: int
    columns: int
    names: list[str]  # empty if the file does not name its columns
    times: Sequence[str] = ()  # see `Series.times`
    sample: bytes | None = None  # a few central values as float32, if the format can be read in parts

    def without_times(self) -> Outline:
        """Return the outline without the columns that say when each row is."""
        names = [name for name in self.names if name not in self.times]
        names = [] if names == numbered(len(names)) else names
        return self._replace(columns=self.columns - len(self.times), names=names, times=())


def read_series(path: Path, key: str | None = None) -> Series:
    """Read an array as (time, series). `key` names the array in a file that holds several."""
    with _opened(path, key) as (values, names):
        outline = _checked(path, values, names)
        return Series(np.asarray(values).reshape(outline.rows, -1), names or numbered(outline.columns))


def outline_of(path: Path, key: str | None = None, facts: Facts = NO_FACTS) -> Outline:
    """Return an array's outline from its header. A file with no header is read whole, and `facts` keeps the result."""

    is_read_in_parts = path.suffix.lower() in (".npy", *HDF5)

    def measure() -> Outline:
        with _opened(path, key) as (values, names):
            outline = _checked(path, values, names)._replace(times=Series(values, names).times)
            return outline._replace(sample=_sample(values)) if is_read_in_parts else outline

    if is_read_in_parts:
        return measure()
    fact = key_of("outline", VERSION, fingerprint(path), path.suffix, key)
    return Outline(*facts.recall(fact, measure))


def _sample(values: Any) -> bytes:
    row, column = len(values) // 2, max(0, values.shape[-1] // 2 - SAMPLED_VALUES // 2)
    found = values[row, column : column + SAMPLED_VALUES] if values.ndim == 2 else values[row : row + SAMPLED_VALUES]
    return np.array(found, np.float32).tobytes()


def numbered(count: int, first: int = 0) -> list[str]:
    """Return the names of `count` columns that are numbered from `first`."""
    return list(map(str, range(first, first + count)))


def check_size(path: object, rows: int, columns: int) -> None:
    """Raise an InputError if an array of this shape is too large to read."""
    if columns > MOST_COLUMNS or rows * columns > MOST_VALUES:
        raise InputError(
            f"{path} has {rows:,} rows of {columns:,} columns, past the limit of {MOST_COLUMNS:,} columns and "
            f"{MOST_VALUES:,} values; divide it into runs, or mask it"
        )


def _checked(path: Path, values: Any, names: list[str]) -> Outline:
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}; it needs numbers, as time × columns")
    outline = Outline(len(values), math.prod(values.shape[1:]), names)
    check_size(path, outline.rows, outline.columns)
    return outline


@contextmanager
def _opened(path: Path, key: str | None) -> Iterator[tuple[Any, list[str]]]:
    """Yield the values and their columns' names. The values are read lazily where the format allows that."""
    require_file(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not a kind of file that holds an array; use {some(SUFFIXES, 10)}")
    try:
        if suffix in HDF5:
            with _hdf5(path, key) as values:
                yield values, []
        elif suffix == ".npy":
            yield np.lib.format.open_memmap(path, mode="r"), []
        elif suffix == ".mat":
            yield _matlab(path, key), []
        else:
            yield _parquet(path) if suffix == ".parquet" else _text(path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read ({error}); save it again as a plain array of numbers") from None


def _chosen(path: Path, shapes: dict[str, Sequence[int]], key: str | None) -> str:
    arrays = [name for name, shape in shapes.items() if math.prod(shape) > 1]  # not a TR saved beside it
    chosen = [name for name in arrays if name == key or (not key and name in ("data", "bold"))]
    if len(chosen := chosen if chosen or key else arrays) != 1:
        raise InputError(
            f"{path} holds the arrays [{some(arrays)}]; choose one, as in {path.name}:{min(arrays, default='data')}"
        )
    return chosen[0]


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open an HDF5 file. One in a bucket is downloaded only if more than its description is read."""
    import h5py

    with (
        path.open("rb") if isinstance(path, BucketPath) else nullcontext(path) as source,
        h5py.File(source, locking=False) as file,
    ):
        yield file


@contextmanager
def _hdf5(path: Path, key: str | None) -> Iterator[Any]:
    import h5py

    with open_hdf5(path) as file:
        if not (key and isinstance(found := file.get(key), h5py.Dataset)):
            names: list[str] = []
            file.visit(names.append)
            shapes = {name: file[name].shape for name in names if isinstance(file[name], h5py.Dataset)}
            found = file[_chosen(path, shapes, key)]
        yield found


def _matlab(path: Path, key: str | None) -> np.ndarray:
    import h5py
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    if h5py.is_hdf5(path):  # version 7.3, which stores each array transposed
        with _hdf5(path, key) as values:
            _checked(path, values, [])
            values = np.asarray(values).T
    else:
        try:
            name = _chosen(path, {name: shape for name, shape, kind in whosmat(path) if kind != "char"}, key)
            values = loadmat(path, variable_names=[name])[name]
        except (MatReadError, TypeError, IndexError) as error:
            raise ValueError(error) from None
    return values.T if len(values) == 1 else values  # MATLAB has no plain vectors


def _parquet(path: Path) -> Series:
    import polars as pl
    import pyarrow.parquet as pq

    table = pl.DataFrame(pq.read_table(path))
    table = table.drop(name for name in table.columns if INDEX_COLUMN.fullmatch(name))
    columns = [
        column.list.to_array(len(column[0])) if isinstance(column.dtype, pl.List) else column for column in table
    ]
    values = [column.to_numpy().reshape(len(table), -1) for column in columns]
    names = [column.name for column, block in zip(columns, values, strict=True) for _ in range(block.shape[1])]
    return _without_counters(np.hstack(values), names)


def _text(path: Path) -> Series:
    table = read_number_table(path)
    names = [name for name in table.header if not INDEX_COLUMN.fullmatch(name)]
    values = np.column_stack([table.numbers(name) for name in names])
    is_unnamed = names == numbered(len(names))
    if is_unnamed and len(names) == len(table.header) and is_steady(values[:, 0]) and not all(map(is_steady, values.T)):
        raise InputError(
            f"{path}: its first column rises in equal steps, as row numbers or times do, and has no name; delete it, "
            "or add a header that names every column, with `index` or `time` for such a one"
        )
    return _without_counters(values, names)


def _without_counters(values: np.ndarray, names: list[str]) -> Series:
    """Drop the columns that number the rows, and the names if they only number the columns from 0."""
    counters = [
        column
        for column, name in enumerate(names)
        if COUNTER.fullmatch(column_name(name)) and len(values) > 2 and (np.diff(values[:, column]) == 1).all()
    ]
    if 0 < len(counters) < len(names):
        values, names = np.delete(values, counters, axis=1), np.delete(names, counters).tolist()
    return Series(values, [] if names == numbered(len(names)) else names)
