"""Jobs that share a home. The system releases these locks when their holder dies."""

import fcntl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from boldcast import storage
from boldcast.errors import InputError
from boldcast.workflow.display import say

LOCKED_BYTES = 2**62  # so many that two keys never share one


@contextmanager
def taking_turns(stage: str, keys: Iterable[str]) -> Iterator[None]:
    """Of two jobs that have any of their work in common, the second waits, and then finds that part done.

    Each key is a byte of the stage's file, so that thousands need one descriptor. All jobs take them in one order, so
    no two can wait for each other.
    """
    (path := storage.home() / "locks" / stage).parent.mkdir(parents=True, exist_ok=True)
    has_said = False
    with path.open("a+") as file:
        for byte in sorted({int(storage.key_of(key), 16) % LOCKED_BYTES for key in keys}):
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except (BlockingIOError, PermissionError):
                if not has_said:
                    say(f"Another job is {stage} the same; waiting for it.")
                has_said = True
                fcntl.lockf(file, fcntl.LOCK_EX, 1, byte)
        yield


@contextmanager
def using_caches() -> Iterator[None]:
    with _locked("caches", fcntl.LOCK_SH, "The caches are being pruned; waiting for that."):
        yield


@contextmanager
def caches_unused() -> Iterator[None]:
    with _locked("caches", fcntl.LOCK_EX, None):
        yield


@contextmanager
def _locked(name: str, mode: int, waiting: str | None) -> Iterator[None]:
    path = storage.home() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not waiting:
                raise InputError(f"a job is using {storage.home()}; try again when it has ended") from None
            say(waiting)
            fcntl.flock(file, mode)
        yield
