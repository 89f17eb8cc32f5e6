"""The requests that boldcast makes of a bucket. One that gets no answer is tried again, and never taken for a no."""

import errno
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import TTLCache

from boldcast.errors import InputError, JobStopped
from boldcast.store.buckets.clients import SCHEMES

PATIENCE = 300.0  # seconds for which a server may be away
BRIEFLY = 5.0  # the same for a command's first request, and for tidying up
REMEMBERED_SECONDS = 10.0  # for which an object that was seen is taken to be there still
MOST_REMEMBERED = 100_000
OF_THIS_DISK = (errno.ENOSPC, errno.EDQUOT)


class BucketError(JobStopped):
    """A bucket cannot be used."""


class AccessDenied(BucketError):
    """The credentials do not allow a request."""


class Object(NamedTuple):
    """A file or a folder in a bucket."""

    key: str
    is_folder: bool
    size: int = 0
    version: str = ""  # changes with the content
    modified: float = 0.0  # on the server's clock


class Bucket:
    """One bucket, as one process sees it."""

    def __init__(self, scheme: str, name: str) -> None:
        self.scheme, self.name = scheme, name
        self._seen: TTLCache[str, Object] = TTLCache(MOST_REMEMBERED, REMEMBERED_SECONDS)
        self._lock = threading.Lock()
        self._silent_since: float | None = None
        self._has_said = False
        try:
            self._client = SCHEMES[scheme].connect()
        except ImportError:
            raise InputError(f"{self} needs more packages; install boldcast with its `{scheme}` extra") from None
        except Exception as error:  # its text may quote a file of credentials
            raise self._denied(f"the settings for {self} cannot be used ({type(error).__name__})") from None

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}"

    def find(self, key: str, afresh: bool = False, patience: float | None = None) -> Object | None:
        """Return the file or folder with this key, or None if there is none."""
        with self._lock:
            if not afresh and (seen := self._seen.get(key)):
                return seen
            self._seen.pop(key, None)
        with suppress(FileNotFoundError):
            return self._remember(self._ask("read", key, self._client.info, patience))
        return None

    def children(self, key: str) -> list[Object]:
        """Return what is directly in a folder."""
        return self._listing(key, lambda place: self._client.ls(place, detail=True))

    def descendants(self, key: str) -> list[Object]:
        """Return the files at any depth in a folder."""
        return self._listing(key, lambda place: self._client.find(place, detail=True).values())

    def read(self, key: str, start: int, stop: int) -> bytes:
        """Return a range of a file's bytes."""
        return self._ask("read", key, lambda place: self._client.cat_file(place, start=start, end=stop))

    def download(self, key: str, file: Path) -> None:
        """Copy a file to this node's disk."""
        self._ask("read", key, lambda place: self._client.get_file(place, str(file)))

    def upload(self, key: str, content: Path | bytes, patience: float | None = None) -> None:
        """Store a file, which others see whole or not at all."""

        def send(place: str) -> None:
            if isinstance(content, bytes):
                self._client.pipe_file(place, content)
            else:
                self._client.put_file(str(content), place)

        try:
            self._ask("write", key, send, patience)
        except FileNotFoundError:
            raise BucketError(f"there is no bucket {self}; create it, or correct the address") from None
        finally:
            self.forget(key)

    def delete(self, key: str, patience: float | None = None) -> None:
        """Remove a file, if it is there."""
        with suppress(FileNotFoundError):
            self._ask("delete", key, self._client.rm_file, patience)
        self.forget(key)

    def forget(self, key: str | None = None) -> None:
        """Ask the server again about this file, or about every file."""
        with self._lock:
            if key is None:
                self._seen.clear()
            else:
                self._seen.pop(key, None)

    def _listing(self, key: str, request: Callable[[str], Any]) -> list[Object]:
        with suppress(FileNotFoundError):
            # A web console marks a folder by an empty object whose name ends with a slash.
            found = (self._remember(each) for each in self._ask("list", key, request) if not each["name"].endswith("/"))
            return [each for each in found if each.key != key]
        return []

    def _remember(self, about: dict[str, Any]) -> Object:
        key = about["name"].partition("/")[2]
        if about["type"] == "directory":
            return Object(key, True)
        version, modified = about.get("ETag") or about["generation"], about.get("LastModified") or about["mtime"]
        with self._lock:
            self._seen[key] = found = Object(key, False, about["size"], version.strip('"'), modified.timestamp())
        return found

    def _ask[Answer](
        self, verb: str, key: str, request: Callable[[str], Answer], patience: float | None = None
    ) -> Answer:
        """An outage is timed from its start, so that the requests that follow one that gave up do not wait again."""
        limit, since = PATIENCE if patience is None else patience, None
        while True:
            try:
                answer = request(f"{self.name}/{key}".rstrip("/"))
            except FileNotFoundError:
                self._silent_since, self._has_said = None, False
                raise
            except Exception as error:  # each client has errors of its own for a connection that fails
                if SCHEMES[self.scheme].is_refusal(error):
                    raise self._denied(f"permission to {verb} {self}/{key} was denied") from None
                number = getattr(error, "errno", None)
                if number in OF_THIS_DISK:
                    raise
                if number == errno.EINVAL or isinstance(error, ValueError | TypeError):
                    raise BucketError(f"cannot {verb} {self}/{key}: {error}") from None
                since = self._wait(since, limit, error)
            else:
                self._silent_since, self._has_said = None, False
                return answer

    def _wait(self, since: float | None, patience: float, error: Exception) -> float:
        """Pause after a failure, and return since when the request has been failing, even if others succeed."""
        if since is None:
            since = self._silent_since = self._silent_since or time.monotonic()
        elif patience > BRIEFLY and not self._has_said:
            self._has_said = True
            print(f"{self} does not answer; waiting up to {patience:.0f} s for it.", file=sys.stderr)
        if (waited := time.monotonic() - since) > patience:
            raise BucketError(
                f"{self} does not answer ({type(error).__name__}); check the address, the network and "
                f"{SCHEMES[self.scheme].endpoint}. What is done is kept, so run the job again to carry on"
            ) from None
        time.sleep(min(0.1 + waited, 2) * random.uniform(0.5, 1))
        return since

    def _denied(self, what: str) -> AccessDenied:
        return AccessDenied(f"{what}; on every node, check {SCHEMES[self.scheme].credentials}")


_OPEN: dict[object, Bucket] = {}
_OPENING = threading.Lock()  # connecting sets a variable for a moment


def open_bucket(scheme: str, name: str) -> Bucket:
    """Return this process's client of a bucket. A change of its endpoint or its key makes a new one."""
    settings = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "GOOGLE_APPLICATION_CREDENTIALS")
    identity = scheme, name, os.getpid(), *map(os.environ.get, (*settings, SCHEMES[scheme].endpoint))
    with _OPENING:
        if identity not in _OPEN:
            _OPEN[identity] = Bucket(scheme, name)
        return _OPEN[identity]
