"""Seeing what another host has just written. A network file system remembers for a while that a name was absent."""

import errno
import os
from contextlib import suppress
from pathlib import Path, PosixPath

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def surely_exists(path: Path) -> bool:
    """Return whether the path exists, or raise if that cannot be told. `Path.exists` says no to a closed folder."""
    try:
        path.stat()
    except OSError as error:
        if error.errno not in ABSENT:
            raise
        return False
    return True


def is_there(path: Path) -> bool:
    """Return whether the path exists, after making this host forget that it did not. It can then be opened as usual."""
    if surely_exists(path):
        return True
    if type(path) is not PosixPath or path == path.parent or not is_there(path.parent):  # a bucket remembers nothing
        return False
    with suppress(OSError):  # NFS asks its server whether a folder has changed when the folder is opened
        os.close(os.open(path.parent, os.O_RDONLY))
    with suppress(OSError):  # FUSE looks a name up afresh before making it, and a hard link to a folder is never made
        os.link(path.parent, path)
    return surely_exists(path)
