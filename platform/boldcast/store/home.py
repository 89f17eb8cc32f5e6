"""The store: the one object through which a job finds, claims and keeps what it computes."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from boldcast.errors import InputError, WorkFailed
from boldcast.store import leases
from boldcast.store.buckets.claims import claimed
from boldcast.store.buckets.node_cache import NodeCache
from boldcast.store.buckets.path import BucketPath, as_path, reached
from boldcast.store.facts import Facts
from boldcast.store.files import write_text
from boldcast.store.keys import key_of
from boldcast.store.waiting import all_but

ESTIMATING_BYTES = 2**20  # of files that are read in full while estimating, so that a small study is checked in full
ARRIVAL_SECONDS = 120  # twice the longest that NFS keeps a folder's state by default

Cache = Literal["features", "bold", "fits", "ceilings", "transcripts", "models", "derived"]


@dataclass(frozen=True)
class Store:
    """The caches and the embedded registry under one root, which is a folder or a place in a bucket.

    An artifact is named by a key of all that it depends on, is written whole, and never changes afterwards. No key or
    artifact depends on the root, so a store can be moved or copied.
    """

    root: Path
    facts: Facts = field(compare=False, repr=False)

    @staticmethod
    def at(root: Path) -> Store:
        """The store in this folder, which need not exist yet."""
        return Store(root, Facts(root / "facts"))

    @staticmethod
    def configured() -> Store:
        """The store in `$BOLDCAST_HOME`, or else in `~/.boldcast`."""
        root = as_path(os.environ.get("BOLDCAST_HOME") or "~/.boldcast", "BOLDCAST_HOME")
        return Store.at(reached(root.expanduser().absolute()))

    def estimating(self) -> Store:
        """A view that leaves large files unread, by estimating the facts that are not yet known."""
        return Store(self.root, Facts(self.facts.folder, ESTIMATING_BYTES))

    def path(self, cache: Cache, name: str) -> Path:
        """Where an artifact is kept. `name` is its key, with any ending."""
        return self.root / cache / name

    @property
    def registry_folder(self) -> Path:
        """The embedded MLflow database and its files, which no pruning removes."""
        return self.root / "mlflow"

    @property
    def registry_file(self) -> Path:
        """The embedded MLflow database."""
        return self.registry_folder / "mlflow.db"

    def derived(self, text: str, ending: str) -> Path:
        """A file that holds this text, for a track that a dataset does not keep in a file of its own."""
        path = self.path("derived", key_of(text) + ending)
        if not path.exists() or path.stat().st_size != len(text.encode()):
            write_text(path, text)
        return path

    def sign(self) -> Path:
        """A file that tells this store from a folder of the same name on another disk."""
        self.root.mkdir(parents=True, exist_ok=True)
        if not (sign := min(self.root.glob(".home-*"), default=None)):
            write_text(sign := self.root / f".home-{uuid.uuid4().hex}", "")
        return sign

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on a disk. Every node of a cluster sees it, unless the store is in a bucket."""
        if isinstance(self.root, BucketPath):
            with NodeCache.configured().scratch() as folder:
                yield folder
            return
        (folder := self.root / f".scratch{uuid.uuid4().hex}").mkdir(parents=True)  # tempfile's would ignore the umask
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def lease(self, keys: Iterable[str], on_wait: Callable[[], None] = lambda: None) -> AbstractContextManager[None]:
        """Claim the artifacts of these keys, after waiting for whoever is computing any of them."""
        if not (held := set(keys)):
            return nullcontext()
        if isinstance(folder := self.root / "locks", BucketPath):
            return claimed(folder, held, held, on_wait)
        return leases.lease(folder, held, on_wait)

    def await_arrival[Item](self, reported: list[Item], is_here: Callable[[Item], bool]) -> None:
        """Wait until this host sees what other hosts have reported as stored. NFS remembers that a file was absent."""
        deadline = time.monotonic() + ARRIVAL_SECONDS
        while reported := all_but(is_here, reported):
            if time.monotonic() > deadline:
                raise WorkFailed(
                    f"a worker finished {reported[0]}, but {self.root} does not have it {ARRIVAL_SECONDS} s later; "
                    "check that all nodes share that folder, and run the job again"
                )
            time.sleep(0.5)

    def in_use(self, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
        """Keep the caches from being pruned."""
        return self._caches_lock(False, on_wait)

    def unused(self) -> AbstractContextManager[object]:
        """Keep jobs out. It is an error if one is running."""

        def refuse() -> None:
            raise InputError(f"a job is using {self.root}; try again when it has ended")

        return self._caches_lock(True, refuse)

    def _caches_lock(self, is_exclusive: bool, on_wait: Callable[[], None]) -> AbstractContextManager[object]:
        if isinstance(folder := self.root / "locks", BucketPath):
            holds, avoids = ({"pruning"}, {"pruning", "job"}) if is_exclusive else ({"job"}, {"pruning"})
            return claimed(folder, holds, avoids, on_wait)
        return leases.locked(folder / "caches", is_exclusive, on_wait)
