"""The Parquet feature store.

An entry is one feature of one file, keyed by the file's content and the extractor's identity. Workers write its
shards one by one, and `merge` joins them; every write is whole or absent, and a file that was cut short later counts
as absent.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.repairs import Repairs
from boldcast.store.buckets.path import BucketPath
from boldcast.store.files import atomic, move_file, remove_folder
from boldcast.store.fresh import is_there
from boldcast.store.home import Store
from boldcast.store.keys import file_name, key_of
from boldcast.store.waiting import map_at_once

FORMAT = 1
SHARD_SECONDS = {"video": 30.0, "audio": 30.0, "words": 600.0}
EXPORT_MARK = "boldcast"
ROW_GROUP_BYTES = 2**24


@dataclass(frozen=True)
class Shard:
    """A stretch of an entry's steps, which one worker computes and writes as one file."""

    extractor: Extractor
    source: Path
    number: int
    steps: Steps
    path: Path
    repairs: Repairs | None = field(default=None, kw_only=True)  # so that no worker has to find them again

    @property
    def seconds(self) -> float:
        """The stimulus time that the shard covers."""
        return len(self.steps) * self.steps.length

    @property
    def is_written(self) -> bool:
        """Whether the shard's file is there and whole."""
        return _is_whole(self.path)

    def cost(self) -> float:
        """Return about how many seconds the shard takes on two cores, or infinity if its extractor does not say."""
        return self.extractor.cost(self.source, self.steps) if self.extractor.declares_cost else math.inf

    def write(self, rows: Rows) -> None:
        """Store the shard's rows, which must be finite."""
        if not np.isfinite(rows.vectors).all():
            raise ValueError("the feature holds NaN or infinite values")
        _write(self.path, [_as_table(rows)])


@dataclass(frozen=True)
class Entry:
    """One feature of one file, and its place in the store."""

    extractor: Extractor
    source: Path
    steps: Steps
    path: Path
    repairs: Repairs | None = None

    @staticmethod
    def of(extractor: Extractor, source: Path, steps: Steps, store: Store) -> Entry:
        """Return the entry of these steps of a file. This is the one definition of a feature's key."""
        facts, repairs = store.facts, extractor.repairs(source, store.facts)
        corrections = [*(repairs.names if repairs else ()), *extractor.corrections(source, facts)]
        folder = store.path("features", key_of(FORMAT, extractor.identity()))
        name = key_of(facts.content_key(source), steps.first, steps.stop, *corrections)
        return Entry(extractor, source, steps, folder / f"{name}.parquet", repairs)

    @property
    def key(self) -> str:
        """The entry's name in the store, under which it is leased."""
        return f"{self.path.parent.name}/{self.path.stem}"

    @property
    def is_complete(self) -> bool:
        """Whether the merged file is there and whole."""
        return _is_whole(self.path)

    def shards(self) -> list[Shard]:
        """Split the steps by the stretch of time in which they start, so that features of any step share a decode."""
        together = self.extractor.steps_together
        firsts = np.arange(self.steps.first // together * together, self.steps.stop, together)
        stretch = firsts * self.steps.length // SHARD_SECONDS.get(self.extractor.reads or "", np.inf)
        numbers, at = np.unique(stretch.astype(int), return_index=True)
        borders = [*firsts[at].tolist(), self.steps.stop]
        return [
            Shard(
                self.extractor,
                self.source,
                number,
                self.steps.within(first, stop),
                self._folder / f"{number}.parquet",
                repairs=self.repairs,
            )
            for number, first, stop in zip(numbers.tolist(), borders, borders[1:], strict=False)
        ]

    def missing_shards(self) -> list[Shard]:
        """Return the shards that are still to be computed."""
        if self.is_complete:
            return []
        is_begun = is_there(self._folder)
        return [shard for shard in self.shards() if not (is_begun and shard.is_written)]

    def merge(self) -> bool:
        """Join the shards if all are there, and return whether the entry is complete. The caller holds its lease."""
        if self.missing_shards():
            return False
        if not self.is_complete:
            if len(shards := self.shards()) == 1:
                move_file(shards[0].path, self.path)
            else:
                _write(self.path, (pq.ParquetFile(shard.path).read() for shard in shards))
        remove_folder(self._folder)
        return True

    def read(self) -> Rows:
        """Return all the rows of a complete entry."""
        table = pq.ParquetFile(self.path).read()
        vectors = table["vector"].combine_chunks()
        values = vectors.flatten().to_numpy().reshape(len(table), vectors.type.list_size)
        return Rows(table["start"].to_numpy(), table["end"].to_numpy(), values)

    @property
    def width(self) -> int | None:
        """The number of columns, or None if the entry has no rows."""
        with self.path.open("rb") as file:
            about = pq.read_metadata(file)
        return about.schema.to_arrow_schema().field("vector").type.list_size if about.num_rows else None

    @property
    def _folder(self) -> Path:
        return self.path.with_suffix(".shards")


def export(entries: Mapping[str, Entry], folder: Path) -> None:
    """Make `folder` hold exactly these stimuli's rows, with a `stimulus` column, for any Parquet reader."""
    has_rows = map_at_once(lambda entry: entry.is_complete and entry.width, entries.values())
    wanted = {
        folder / f"{file_name(name)}.{EXPORT_MARK}-{key_of(entry.key)[:8]}.parquet": (name, entry)
        for name, entry in compress(entries.items(), has_rows)
    }
    for stale in set(folder.glob(f"*.{EXPORT_MARK}-*.parquet")) - set(wanted):  # and no file of the user's
        stale.unlink(missing_ok=True)

    def copy(path: Path) -> None:
        if not _is_whole(path):
            name, entry = wanted[path]
            file = pq.ParquetFile(entry.path)
            _write(path, (_named(file.read_row_group(group), name) for group in range(file.num_row_groups)))

    map_at_once(copy, wanted)
    if not wanted:
        _write(folder / f"none.{EXPORT_MARK}-0.parquet", [_named(_as_table(Rows.join([])), "")])


def _is_whole(path: Path) -> bool:
    """Parquet ends with its own description, which a file that was cut short has lost."""
    if not is_there(path):
        return False
    if isinstance(path, BucketPath):  # where a file is whole or absent
        return True
    try:
        pq.read_metadata(path)
    except PermissionError:
        raise
    except OSError, pa.ArrowInvalid:
        return False
    return True


def _named(table: pa.Table, stimulus: str) -> pa.Table:
    return table.add_column(0, "stimulus", pa.repeat(stimulus, len(table)))


def _as_table(rows: Rows) -> pa.Table:
    vectors = pa.FixedSizeListArray.from_arrays(rows.vectors.astype(np.float32).ravel(), rows.vectors.shape[1])
    return pa.table({"start": rows.starts.astype(float), "end": rows.ends.astype(float), "vector": vectors})


def _write(path: Path, tables: Iterable[pa.Table]) -> None:
    """Stream the tables into one file, so that memory does not grow with a film's length."""
    groups = _row_groups(tables)
    first = next(iter(groups))
    with (
        atomic(path) as scratch,
        pq.ParquetWriter(
            scratch, first.schema, compression="none", use_dictionary=["stimulus"], write_statistics=False
        ) as writer,
    ):
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)


def _row_groups(tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
    """Join small tables, and yield at least one. An empty table lacks the feature's width, so it is never joined."""
    pending: list[pa.Table] = []
    empty = _as_table(Rows.join([]))
    for table in tables:
        if not len(table):
            empty = table
            continue
        if sum(part.nbytes for part in pending) >= ROW_GROUP_BYTES:
            yield pa.concat_tables(pending)
            pending = []
        pending.append(table)
    yield pa.concat_tables(pending) if pending else empty
