"""Locks between the jobs that share a home. The system releases each when its holder dies."""

import fcntl
import os
import uuid
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def lease(folder: Path, keys: Set[str], on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold these keys against every other process and thread. `on_wait` is called if another has any of them.

    A holder lists its keys in a file, which it keeps locked, so that thousands of keys need one descriptor. It takes
    them all at once or not at all, so no two holders can wait for each other.
    """
    folder.mkdir(parents=True, exist_ok=True)
    claim = folder / f"{uuid.uuid4().hex}.lease"
    with claim.open("w") as file:
        try:
            print(*keys, file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
            if rival := _enter(claim, keys):
                on_wait()
            while rival:
                with suppress(FileNotFoundError), rival.open() as theirs:
                    fcntl.flock(theirs, fcntl.LOCK_SH)
                rival = _enter(claim, keys)
            yield
        finally:
            claim.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, is_exclusive: bool, on_wait: Callable[[], None] = lambda: None) -> Iterator[IO[str]]:
    """Lock a file, and yield it open. `on_wait` is called before any waiting, which it can prevent by raising."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+") as file:
        if not _try_lock(file, mode):
            on_wait()
            fcntl.flock(file, mode)
        yield file


def _enter(claim: Path, keys: Set[str]) -> Path | None:
    """Add the claim to the holders, or else return one that has some of its keys.

    The holders are named in a locked file, since NFS may answer a listing of the folder from its cache.
    """
    with locked(claim.with_name("holders"), is_exclusive=True) as register:
        holders = {name: held for name in register.read().split() if (held := _held_keys(claim.with_name(name)))}
        for name in (name for name, held in holders.items() if not held.isdisjoint(keys)):
            return claim.with_name(name)
        register.seek(0)
        print(*holders, claim.name, file=register)
        register.truncate()
    return None


def _held_keys(claim: Path) -> set[str]:
    """None are held by a claim that has been released, or whose process has died."""
    with suppress(FileNotFoundError), claim.open() as file:
        if not _try_lock(file, fcntl.LOCK_SH):
            return set(file.read().split())
        claim.unlink()
    return set()


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
