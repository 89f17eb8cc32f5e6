"""Time × series arrays, from NumPy, HDF5, Parquet and text files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldcast.errors import InputError, some
from boldcast.storage import require_file
from boldcast.study.tables import read_number_table

# What pandas and R call the row numbers that they add when they save a table.
INDEX_COLUMNS = ("", "Unnamed: 0", "__index_level_0__")


class Series(NamedTuple):
    values: np.ndarray  # (time, series)
    names: list[str]


def read_series(path: Path) -> Series:
    require_file(path)
    readers = {".npy": _numpy, ".h5": _hdf5, ".hdf5": _hdf5, ".hf5": _hdf5, ".parquet": _parquet}
    readers |= dict.fromkeys((".csv", ".tsv", ".txt", ".1d"), _text)
    if path.suffix.lower() not in readers:
        raise InputError(f"{path} is not a kind of file that holds an array; use {some(readers, 10)}")
    try:
        values, names = readers[path.suffix.lower()](path)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read ({error}); save it again as a plain array of numbers") from None
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}; it needs numbers, as time × columns")
    values = values.reshape(len(values), -1)
    return Series(values, names or [str(column) for column in range(values.shape[1])])


def _numpy(path: Path) -> Series:
    return Series(np.lib.format.open_memmap(path, mode="r"), [])


def _hdf5(path: Path) -> Series:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        arrays = [name for name in names if isinstance(file[name], h5py.Dataset)]
        chosen = [name for name in arrays if name in ("data", "bold")] or arrays
        if len(chosen) != 1:
            raise InputError(f"{path} holds the arrays [{some(arrays)}]; keep one, or name the one to use 'data'")
        return Series(np.asarray(file[chosen[0]]), [])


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
    return Series(np.column_stack([table.numbers(name) for name in names]), names)
