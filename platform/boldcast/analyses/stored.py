"""The base of the analyses that are slow enough to run on workers, and to keep their tables."""

from pathlib import Path

import polars as pl
import torch

from boldcast.fitting.result import is_whole
from boldcast.job.fit import Fit
from boldcast.store.files import write_parquet
from boldcast.store.keys import key_of
from boldcast.work import Work, Worker


class Analysis(Work):
    """A table about a fit. A subclass gives `fit`, `path`, `compute` and `cost`."""

    fit: Fit

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()} of {self.fit}"

    @property
    def path(self) -> Path:
        """Where the table is stored."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        return key_of(self.path.parent.name, self.path.name)

    @property
    def is_done(self) -> bool:
        return is_whole(self.path)

    def compute(self, device: torch.device) -> pl.DataFrame:
        """The table."""
        raise NotImplementedError

    def run(self, worker: Worker) -> None:
        with torch.no_grad():
            write_parquet(self.path, self.compute(worker.device))
