"""Jobs that share a home. The system releases these locks when their holder dies."""

import fcntl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from boldcast import storage
from boldcast.errors import InputError
from boldcast.workflow.display import say


@contextmanager
def taking_turns(stage: str, keys: Iterable[str]) -> Iterator[None]:
    """Of two jobs with the same work to do, the second waits, and then finds it done."""
    with _locked(storage.key_of(sorted(keys)), fcntl.LOCK_EX, f"Another job is {stage} the same; waiting for it."):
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
