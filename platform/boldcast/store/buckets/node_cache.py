"""Copies of a bucket's files on a node's own disk. The least recently used make room for new ones."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from boldcast.errors import InputError
from boldcast.store.buckets.bucket import Bucket, BucketError, Object
from boldcast.store.leases import locked
from boldcast.store.sizes import parse_size

DEFAULT_SIZE = "20GB"
MOST_DOWNLOADS = 10  # of a file that has changed by the time that it arrives
KEPT_SHARE = 0.8  # of the limit, after a clearing, so that the next downloads need none
OPENING_SECONDS = 1.0  # for which a copy that was asked for stays. Once it is open, removing it does no harm
ABANDONED_SECONDS = 86400  # after which a scratch folder is taken to be a killed process's
COPY = f"{'[0-9a-f]' * 24}/*"  # only these names are ever removed


@dataclass(frozen=True)
class NodeCache:
    """A folder that all of one user's processes on a node share."""

    folder: Path
    most_bytes: int

    @staticmethod
    def configured() -> NodeCache:
        """The cache in `$BOLDCAST_CACHE`, or else in the temporary folder, of at most `$BOLDCAST_CACHE_SIZE`."""
        parent = Path(os.environ.get("BOLDCAST_CACHE") or tempfile.gettempdir()).expanduser().absolute()
        (folder := parent / f"boldcast-{os.getuid()}").mkdir(0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise InputError(f"{folder} belongs to another user; set BOLDCAST_CACHE to a folder of your own")
        return NodeCache(
            folder, parse_size(os.environ.get("BOLDCAST_CACHE_SIZE") or DEFAULT_SIZE, "BOLDCAST_CACHE_SIZE")
        )

    def held(self, bucket: Bucket, found: Object) -> Path | None:
        """Return the copy of this version of a file, if there is one."""
        with suppress(FileNotFoundError):
            os.utime(copy := self._place(bucket, found))
            return copy
        return None

    def fetch(self, bucket: Bucket, key: str) -> Path:
        """Return a copy of a file, which is downloaded unless it is here. Open it at once."""
        for _ in range(MOST_DOWNLOADS):
            if not (found := bucket.find(key)) or found.is_folder:
                raise FileNotFoundError(2, "No such file", f"{bucket}/{key}")
            if copy := self.held(bucket, found) or self._download(bucket, found):
                return copy
        raise BucketError(f"{bucket}/{key} keeps changing, or arrives at another size than it is listed with")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder, for files on their way to or from a bucket."""
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.folder, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def _place(self, bucket: Bucket, found: Object) -> Path:
        """A copy has a folder of its own, so that it can keep its name."""
        identity = hashlib.sha256(f"{bucket}/{found.key} {found.size} {found.version}".encode()).hexdigest()[:24]
        return self.folder / identity / found.key.rpartition("/")[2]

    def _download(self, bucket: Bucket, found: Object) -> Path | None:
        """Returns None if the file changed meanwhile. The node's other processes wait for the first that wants it."""
        copy = self._place(bucket, found)
        with locked(self.folder / "locks" / copy.parent.name[:2], is_exclusive=True):
            if self.held(bucket, found):
                return copy
            with self.scratch() as scratch, suppress(FileNotFoundError):
                self._make_room(found.size)
                bucket.download(found.key, arriving := scratch / copy.name)
                now = bucket.find(found.key, afresh=True)
                if now and (now.version, now.size) == (found.version, arriving.stat().st_size):
                    scratch.replace(copy.parent)
                    return self.held(bucket, found)
        bucket.forget(found.key)
        return None

    def _make_room(self, size: int) -> None:
        """A running total spares most downloads a look at every file."""
        with locked(self.folder / "total", is_exclusive=True) as total:
            used = int(total.read().strip() or self.most_bytes)
            if used + size > self.most_bytes:
                used = self._clear(int(KEPT_SHARE * self.most_bytes) - size)
            total.seek(0)
            print(used + size, file=total)
            total.truncate()

    def _clear(self, down_to: int) -> int:
        """Remove copies until this many bytes are left, and return how many are."""
        for scratch in self.folder.glob("scratch-*"):
            with suppress(FileNotFoundError):
                if time.time() - scratch.stat().st_mtime > ABANDONED_SECONDS:
                    shutil.rmtree(scratch, ignore_errors=True)
        copies = sorted((found.st_mtime, found.st_size, at) for at in self.folder.glob(COPY) if (found := at.stat()))
        used = sum(size for _, size, _ in copies)
        for last_used, size, copy in copies:
            if used <= down_to:
                break
            time.sleep(min(max(0, last_used + OPENING_SECONDS - time.time()), OPENING_SECONDS))
            if copy.stat().st_mtime == last_used:
                shutil.rmtree(copy.parent)
                used -= size
        return used
