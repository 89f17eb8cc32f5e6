"""Time × series arrays, from NumPy, HDF5, MATLAB, Parquet and text files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldcast import storage
from boldcast.errors import InputError, some
from boldcast.study.tables import read_number_table

# What pandas and R call the row numbers that they add when they save a table.
INDEX_COLUMNS = ("", "Unnamed: 0", "__index_level_0__")
HDF5 = (".h5", ".hdf5", ".hf5")
TEXT = (".csv", ".tsv", ".txt", ".1d")
SUFFIXES = (".npy", *HDF5, ".mat", ".parquet", *TEXT)
MOST_COLUMNS = 2_000_000
MOST_VALUES = 2**33


class Series(NamedTuple):
    values: np.ndarray  # (time, series)
    names: list[str]


class Outline(NamedTuple):
    rows: int
    columns: int
    names: list[str]  # none, if the file does not name its columns


def read_series(path: Path, key: str | None = None) -> Series:
    """`key` names an array in a file that holds several."""
    with _opened(path, key) as (values, names):
        outline = _checked(path, values, names)
        return Series(np.asarray(values).reshape(outline.rows, -1), names or numbered(outline.columns))


def outline_of(path: Path, key: str | None = None) -> Outline:
    """From the header, where the format has one. Other files are read once."""

    def measure() -> Outline:
        with _opened(path, key) as (values, names):
            return _checked(path, values, names)

    if path.suffix.lower() in (".npy", *HDF5):
        return measure()
    return Outline(*storage.remembered(storage.key_of("outline", storage.fingerprint(path), path.suffix, key), measure))


def numbered(count: int, first: int = 0) -> list[str]:
    return list(map(str, range(first, first + count)))


def check_size(path: object, rows: int, columns: int) -> None:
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
    """The values, not yet read where the format allows that, and their names."""
    storage.require_file(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not a kind of file that holds an array; use {some(SUFFIXES, 10)}")
    try:
        if suffix in HDF5:
            with _hdf5(path, key) as values:
                yield values, []
        elif suffix == ".npy":
            with storage.PARSING_LITERALS:
                values = np.lib.format.open_memmap(path, mode="r")
            yield values, []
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
def _hdf5(path: Path, key: str | None) -> Iterator[Any]:
    import h5py

    with h5py.File(path, locking=False) as file:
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

    table = pl.DataFrame(pq.read_table(path)).drop(INDEX_COLUMNS, strict=False)
    columns = [
        column.list.to_array(len(column[0])) if isinstance(column.dtype, pl.List) else column for column in table
    ]
    values = [column.to_numpy().reshape(len(table), -1) for column in columns]
    names = [column.name for column, block in zip(columns, values, strict=True) for _ in range(block.shape[1])]
    return Series(np.hstack(values), names)


def _text(path: Path) -> Series:
    table = read_number_table(path)
    names = [name for name in table.header if name not in INDEX_COLUMNS]
    values = np.column_stack([table.numbers(name) for name in names])
    return Series(values, [] if names == numbered(len(names)) else names)
