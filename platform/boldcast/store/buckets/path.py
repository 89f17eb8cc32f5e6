"""Paths in object storage, and telling an address from a path on a disk."""

import io
import os
import posixpath
import re
import stat
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path, PosixPath, PurePosixPath
from typing import IO, Any, Self

from boldcast.errors import InputError
from boldcast.store.buckets.bucket import BRIEFLY, Bucket, Object, open_bucket
from boldcast.store.buckets.clients import SCHEMES
from boldcast.store.buckets.node_cache import NodeCache
from boldcast.store.buckets.reader import open_object
from boldcast.store.waiting import map_at_once

ADDRESS = re.compile(r"([a-z][a-z0-9]+):(?:/+|$)(.*)", re.IGNORECASE | re.DOTALL)  # a `Path` has dropped some slashes
BUCKET_NAME = re.compile(r"[\w.-]+", re.ASCII)


def as_path(given: str | os.PathLike[str], where: str = "") -> Path:
    """Return the path that a user has given, on a disk or in a bucket. `where` names the option, for any error."""
    if isinstance(given, BucketPath):
        return given
    if not (found := ADDRESS.fullmatch(os.fspath(given).strip())):
        return Path(given)
    # The address is not quoted, as it may hold a password.
    scheme, prefix = found[1].lower(), where and f"{where}: "
    if scheme not in SCHEMES:
        raise InputError(f"{prefix}{scheme}:// is not supported; give a folder, or an s3:// or gs:// address")
    if not BUCKET_NAME.fullmatch(found[2].partition("/")[0]):
        raise InputError(
            f"{prefix}the address does not start with a bucket's name; write it as {scheme}://BUCKET/FOLDER, and give "
            "any credentials and endpoint in their variables"
        )
    return BucketPath(f"/{scheme}:", found[2])


def reached(path: Path) -> Path:
    """Return the path, once its bucket has answered, if it is in one. What was seen there earlier is forgotten."""
    if isinstance(path, BucketPath):
        path.bucket.forget()
        path.bucket.find(path.key, patience=BRIEFLY)
    return path


class BucketPath(PosixPath):
    """A file or folder in a bucket. `str` gives its address, and `os.fspath` a copy on this node's disk.

    So a library that opens paths can read it as it is. It is written with `store.files.atomic`.
    """

    @property
    def bucket(self) -> Bucket:
        """This process's client of the bucket."""
        return open_bucket(self.parts[1].removesuffix(":"), self.parts[2])

    @property
    def key(self) -> str:
        """The name within the bucket."""
        return posixpath.normpath(posixpath.join("/", *self.parts[3:]))[1:]

    @property
    def found(self) -> Object:
        """The file or folder that is there."""
        if not (found := self.bucket.find(self.key)):
            raise FileNotFoundError(2, "No such file", str(self))
        return found

    def __str__(self) -> str:
        return "/".join(self.parts[1:]).replace(":/", "://", 1)

    def __fspath__(self) -> str:
        return str(NodeCache.configured().fetch(self.bucket, self.key))

    def __truediv__(self, other: Any) -> Any:
        return as_path(other) if isinstance(other, BucketPath) or Path(other).is_absolute() else self.joinpath(other)

    def __rtruediv__(self, other: Any) -> Self:
        return self

    def as_uri(self) -> str:
        return str(self)

    def absolute(self) -> Self:
        return self

    def expanduser(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self._at(self.key)

    def relative_to(self, other: Any) -> Any:  # type: ignore[override]
        return Path(PurePosixPath(*self.parts).relative_to(PurePosixPath(*as_path(other).parts)))

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        found = self.found
        mode, at = stat.S_IFDIR if found.is_folder else stat.S_IFREG, int(found.modified)
        return os.stat_result((mode, 0, 0, 1, 0, 0, found.size, at, at, at))

    def lstat(self) -> os.stat_result:
        return self.stat()

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.bucket.find(self.key) is not None

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return bool((found := self.bucket.find(self.key)) and not found.is_folder)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return bool((found := self.bucket.find(self.key)) and found.is_folder)

    def is_symlink(self) -> bool:
        return False

    def iterdir(self) -> Any:
        return self.glob("*")

    def glob(self, pattern: str) -> Any:  # type: ignore[override]
        """Only the folders that the pattern can match are listed, several at once. `**` finds files alone."""
        level = [Object(self.key, True)]
        for depth, part in enumerate(parts := pattern.split("/")):
            folders, is_deep = [each.key for each in level if each.is_folder], part == "**"
            listed = chain(*map_at_once(self.bucket.descendants if is_deep else self.bucket.children, folders))
            if is_deep:
                rest = "/".join(parts[depth + 1 :])
                return (path for each in listed if PurePosixPath(*(path := self._at(each.key)).parts).match(rest))
            level = [each for each in listed if fnmatchcase(posixpath.basename(each.key), part)]
        return (self._at(each.key) for each in level)

    def rglob(self, pattern: str) -> Any:  # type: ignore[override]
        return self.glob(f"**/{pattern}")

    def open(  # type: ignore[override]
        self, mode: str = "r", buffering: int = -1, encoding: Any = None, errors: Any = None, newline: Any = None
    ) -> IO[Any]:
        if mode not in ("r", "rt", "rb"):
            raise io.UnsupportedOperation(f"{self} is in a bucket, where a file is written whole")
        file = open_object(self.bucket, self.key)
        return file if mode == "rb" else io.TextIOWrapper(file, encoding, errors, newline)

    def unlink(self, missing_ok: bool = False) -> None:
        self.bucket.delete(self.key)

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder comes with its first file."""

    def rmdir(self) -> None:
        """A folder goes with its last file."""

    def _at(self, key: str) -> Self:
        return type(self)(*self.parts[:3], key)
