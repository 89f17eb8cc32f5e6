"""Lets one host at a time use a SQLite file, without file locks, which a network file system may not honour.

A process announces itself with a file, and goes on only if it then sees no file of another host. Of two that come
together, at least one sees the other and steps back. Within a host, SQLite's own locks hold.

`flufl.lock` does not fit: it keeps out this host's other callers too, and it dates a lock by each host's own clock.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boldcast.errors import WorkFailed
from boldcast.store.keys import file_name

RENEWAL = 2.0  # seconds between a holder's signs of life
EXPIRY = 60.0  # a claim that is silent for this long was left by a killed process
PATIENCE = 600.0
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@contextmanager
def claimed(database: Path) -> Iterator[None]:
    """Wait until no other host uses `database`, and keep the others out while the block runs."""
    folder = database.with_name(f".{database.name}.hosts")
    folder.mkdir(parents=True, exist_ok=True)
    claim, done = folder / f"{_this_host()}@{uuid.uuid4().hex}", threading.Event()
    try:
        _wait_for_turn(claim, database)
        threading.Thread(target=_renew, args=(claim, done), daemon=True).start()
        yield
    finally:
        done.set()
        claim.unlink(missing_ok=True)


def _this_host() -> str:
    """Return a name for this host. The boot id tells apart machines that share a name, such as localhost."""
    boot = BOOT_ID.read_text()[:8] if BOOT_ID.exists() else ""
    return f"{file_name(socket.gethostname())}+{boot}"


def _wait_for_turn(claim: Path, database: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    claim.touch()
    while rival := _rival(claim):
        claim.unlink(missing_ok=True)
        if time.monotonic() > deadline:
            raise WorkFailed(
                f"{database} has been in use on {rival} for {PATIENCE:.0f} s; try again later, or set "
                "MLFLOW_TRACKING_URI to an MLflow server, which many hosts can use at once"
            )
        time.sleep(random.uniform(0.05, 0.5))
        claim.touch()


def _rival(claim: Path) -> str | None:
    """Return another host with a live claim. Ages are on the file server's clock, since hosts' clocks may differ."""
    now, own_host = _renewed(claim), claim.name.partition("@")[0]
    for other in claim.parent.glob("*@*"):
        with suppress(FileNotFoundError):
            if now - _renewed(other) > EXPIRY:
                other.unlink()
            elif other.name.partition("@")[0] != own_host:
                return other.name.partition("+")[0]
    return None


def _renewed(claim: Path) -> float:
    with claim.open("rb") as file:  # opening makes NFS ask the server, where a bare stat may be answered from a cache
        return os.fstat(file.fileno()).st_mtime


def _renew(claim: Path, done: threading.Event) -> None:
    while not done.wait(RENEWAL):
        with suppress(OSError):
            os.utime(claim)
