"""Writes that leave a file whole or absent, and checks that a file can be read."""

import errno
import json
import os
import shlex
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boldcast.errors import DiskFull, InputError
from boldcast.store.buckets.node_cache import NodeCache
from boldcast.store.buckets.path import BucketPath
from boldcast.store.fresh import is_there, surely_exists

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT)]


@contextmanager
def atomic(path: Path, ending: str = "") -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds. Some writers go by the `ending` of a name.

    The file gets the permissions of any new file in its folder, whatever its writer chose.
    """
    if isinstance(path, BucketPath):
        with (cache := NodeCache.configured()).scratch() as folder, _room_for(cache.folder / path.name):
            yield (scratch := folder / f"file{ending}")
            path.bucket.upload(path.key, scratch)
        return
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{ending}")
    with _room_for(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            mode = _mode_of_new_file(scratch)
            yield scratch
            if scratch.stat().st_mode != mode:  # safetensors always writes 0600, and SQLite at most 0644
                scratch.chmod(stat.S_IMODE(mode))
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _room_for(path: Path) -> Iterator[None]:
    """Raise `DiskFull` for a lack of room. polars and safetensors pass on the system's words, but not its number."""
    try:
        yield
    except Exception as error:
        for cause in (cause for cause in NO_ROOM if cause in f"{error} {error.__context__}"):
            raise DiskFull(
                f"{cause}: the disk of {path.parent} is full. What is done is kept; "
                "free some space (see `boldcast cache`), and run the job again"
            ) from None
        raise


def _mode_of_new_file(path: Path) -> int:
    """Making one heeds the folder's default ACL as well as the umask, which cannot be read without changing it."""
    path.touch()
    mode = path.stat().st_mode
    path.unlink()
    return mode


def umask() -> int:
    """Return the process's umask without setting it, which would affect the files of other threads."""
    with tempfile.TemporaryDirectory() as scratch:
        (probe := Path(scratch, "probe")).mkdir()
        return ~probe.stat().st_mode & 0o777


def write_text(path: Path, text: str) -> None:
    """Write text as UTF-8, whole or not at all."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    """Write a value as JSON, whole or not at all."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False))


def write_array(path: Path, values: np.ndarray) -> None:
    """Write an array as `.npy`, whole or not at all."""
    import numpy as np

    with atomic(path, ".npy") as scratch:
        np.save(scratch, values)


def write_parquet(path: Path, table: pl.DataFrame) -> None:
    """Write a table as Parquet, whole or not at all."""
    with atomic(path) as scratch:
        table.write_parquet(scratch)


def copy_file(source: Path, path: Path) -> None:
    """Copy a file, whole or not at all."""
    with atomic(path) as scratch:
        shutil.copyfile(source, scratch)


def move_file(source: Path, path: Path) -> None:
    """Give a file another name in the same store."""
    if isinstance(source, BucketPath):
        copy_file(source, path)
        source.unlink()
    else:
        source.replace(path)


def remove_folder(folder: Path) -> None:
    """Remove a folder with all that is in it, if it is there."""
    if isinstance(folder, BucketPath):
        for path in folder.rglob("*"):
            path.unlink()
    else:
        shutil.rmtree(folder, ignore_errors=True)


def read_json(path: Path) -> Any:
    """Read a JSON file, which another host may have just written."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        if not is_there(path):
            raise
    return json.loads(path.read_bytes())


def is_listed(path: Path) -> bool:
    """Return whether there is a file, a folder or a link of this name, even one that leads nowhere."""
    return path.exists() if isinstance(path, BucketPath) else os.path.lexists(path)


def is_dangling(path: Path) -> bool:
    """Return whether this is a link to nothing, as a file of a DataLad tree is until it is downloaded."""
    return path.is_symlink() and not path.exists()


def is_readable(path: Path) -> bool:
    """Return whether this process can read the file or list the folder."""
    return path.exists() if isinstance(path, BucketPath) else os.access(path, os.R_OK)


def is_read_only(path: Path) -> bool:
    """Return whether the path exists and this user cannot write to it. A bucket says so only when it is tried."""
    return not isinstance(path, BucketPath) and path.exists() and not os.access(path, os.W_OK)


def require_file(path: Path) -> None:
    """Raise an `InputError` that says why a file cannot be read, if it cannot."""
    if is_dangling(path):
        command = shlex.join(["datalad", "get", str(path)])
        raise InputError(f"{path} links to a file that is not there; in a DataLad tree, run `{command}`")
    if not path.is_file():
        try:
            problem = "is a folder, not a file" if surely_exists(path) and path.is_dir() else "does not exist"
        except PermissionError:
            raise InputError(f"{path} is in a folder that cannot be opened; change its permissions") from None
        raise InputError(f"{path} {problem}; correct the path")
    if not is_readable(path):
        raise InputError(f"{path} is not readable; change its permissions")
