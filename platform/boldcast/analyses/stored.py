"""The slow part of an analysis, which can run on a worker and is kept in the store."""

from pathlib import Path
from typing import ClassVar

import polars as pl
import torch

from boldcast.fitting.result import is_whole
from boldcast.job.fit import Fit
from boldcast.store.files import write_parquet
from boldcast.store.keys import key_of
from boldcast.work import Work, Worker


class StoredTable(Work):
    """A table about a fit. A subclass gives `analysis`, `fit`, `path`, `compute` and `cost`."""

    analysis: ClassVar[str]  # the name of the analysis that it belongs to
    fit: Fit

    def __str__(self) -> str:
        return f"{self.analysis} of {self.fit}"

    @property
    def path(self) -> Path:
        """The file in the store, whose path must change with all that the table depends on."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        return key_of(self.path.parent.name, self.path.name)

    @property
    def is_done(self) -> bool:
        return is_whole(self.path)

    def compute(self, device: torch.device) -> pl.DataFrame:
        """Compute the table."""
        raise NotImplementedError

    def read(self) -> pl.DataFrame:
        """Read the table from the store."""
        return pl.read_parquet(self.path, glob=False)

    def run(self, worker: Worker) -> None:
        with torch.no_grad():
            write_parquet(self.path, self.compute(worker.device))
