"""Where the caches live, how their keys are made, and writes that are whole or absent."""

import hashlib
import json
import os
import re
import shlex
import shutil
import stat
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boldcast.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

# Smaller files are hashed every time: it is quick, and two fast edits can share a timestamp.
SMALL_FILE_BYTES = 2**20
ALLOWANCE_BYTES = 2**20  # of files that are read in full while estimating, so that a small study is checked in full
BLOCKS, BLOCK_BYTES = 16, 4096  # in a sample of a file
STRIDE = (5**0.5 - 1) / 2  # even steps could fall on the same empty voxels of every volume
# Python 3.11 can fail when two threads parse literals at once, as NumPy does for a file's header.
PARSING_LITERALS = threading.Lock()

_allowance: int | None = None


def home() -> Path:
    return Path(os.environ.get("BOLDCAST_HOME") or "~/.boldcast").expanduser().absolute()


def home_sign() -> Path:
    """A file that tells this home from a folder of the same name on another disk."""
    home().mkdir(parents=True, exist_ok=True)
    if not (sign := min(home().glob(".home-*"), default=None)):
        (sign := home() / f".home-{uuid.uuid4().hex}").touch()
    return sign


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def file_name(identifier: str) -> str:
    """A name of its own for a user's id that cannot leave its folder."""
    plain = re.sub(r"[^\w.-]|^\.", "_", identifier)[:60]
    return plain if plain == identifier else f"{plain}-{key_of(identifier)[:8]}"


@contextmanager
def atomic(path: Path, ending: str = "") -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds. Some writers go by the `ending` of a name.

    The file gets the permissions of any new file in its folder, whatever its writer chose.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{ending}")
    try:
        mode = _mode_of_new_file(scratch)
        yield scratch
        if scratch.stat().st_mode != mode:  # safetensors always writes 0600, and SQLite at most 0644
            scratch.chmod(stat.S_IMODE(mode))
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _mode_of_new_file(path: Path) -> int:
    """Making one heeds the folder's default ACL as well as the umask, which cannot be read without changing it."""
    path.touch()
    mode = path.stat().st_mode
    path.unlink()
    return mode


def umask() -> int:
    """Found without setting it, which would affect the files of other threads."""
    with tempfile.TemporaryDirectory() as scratch:
        (probe := Path(scratch, "probe")).mkdir()
        return ~probe.stat().st_mode & 0o777


@contextmanager
def shared_scratch() -> Iterator[Path]:
    """A temporary folder that every node of a cluster can see."""
    (folder := home() / f".scratch{uuid.uuid4().hex}").mkdir(parents=True)  # tempfile's would ignore the umask
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False))


def write_array(path: Path, values: "np.ndarray") -> None:
    import numpy as np

    with atomic(path, ".npy") as scratch:
        np.save(scratch, values)


def write_parquet(path: Path, table: "pl.DataFrame") -> None:
    with atomic(path) as scratch:
        table.write_parquet(scratch)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def remembered(key: str, compute: Callable[[], Any], estimate: Callable[[], Any] | None = None) -> Any:
    """`compute()` as JSON, from disk if it has run under this key before."""
    path = home() / "facts" / key[:2] / f"{key}.json"
    with suppress(FileNotFoundError, ValueError):
        return read_json(path)
    if estimate and _allowance is not None:
        return estimate()
    write_json(path, compute())
    return read_json(path)


@contextmanager
def estimating() -> Iterator[None]:
    """Within this, a fact that is slow to find and not yet remembered is estimated, and large files stay unread."""
    global _allowance
    _allowance = ALLOWANCE_BYTES
    try:
        yield
    finally:
        _allowance = None


def remembered_of(path: Path, key: object, compute: Callable[[], Any], estimate: Callable[[], Any]) -> Any:
    """A fact about a file's content. An `estimate` of None means that there is no quicker way."""

    def within_allowance() -> Any:
        global _allowance
        assert _allowance is not None
        if (size := path.stat().st_size) > _allowance and (estimated := estimate()) is not None:
            return estimated
        _allowance = max(0, _allowance - size)
        return remembered(full_key, compute)

    full_key = key_of(key, fingerprint(path))
    return remembered(full_key, compute, within_allowance)


def derived(text: str, ending: str) -> Path:
    """A file that holds this text, for a track that a dataset does not keep in a file of its own."""
    path = home() / "derived" / (key_of(text) + ending)
    if not path.exists() or path.stat().st_size != len(text.encode()):
        write_text(path, text)
    return path


def is_dangling(path: Path) -> bool:
    """As a file of a DataLad tree is, until it is downloaded."""
    return path.is_symlink() and not path.exists()


def require_file(path: Path) -> None:
    if is_dangling(path):
        command = shlex.join(["datalad", "get", str(path)])
        raise InputError(f"{path} links to a file that is not there; in a DataLad tree, run `{command}`")
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}; correct the path")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} is not readable; change its permissions")


def fingerprint(path: Path) -> str:
    """Changes whenever the file does, and is quick for a file of any size."""
    require_file(path)
    found = path.stat()
    if found.st_size <= SMALL_FILE_BYTES:
        return digest(path)
    return key_of(str(path.resolve()), found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def content_key(path: Path) -> str:
    """Depends on the file's bytes alone. A large file is read once."""
    key = fingerprint(path)
    return key if path.stat().st_size <= SMALL_FILE_BYTES else remembered(key, lambda: digest(path), lambda: key)


def sampled_bytes(path: Path) -> bytes:
    """Blocks from all over a file, or the whole of a small one, so that terabytes can be told apart in seconds."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= BLOCKS * BLOCK_BYTES:
            return file.read()
        starts = sorted(int(block * STRIDE % 1 * (size - BLOCK_BYTES)) for block in range(BLOCKS))
        return b"".join(os.pread(file.fileno(), BLOCK_BYTES, start) for start in starts)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
