"""A full disk fails all the work that follows, so it stops the job at once."""

import errno
import os
from collections.abc import Iterable

from boldcast import storage
from boldcast.errors import WorkFailed

SIGNS = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT)]


def stop_if_disk_is_full(failures: Iterable[str]) -> None:
    """It goes by the words, which are all that Arrow, polars and safetensors have in common."""
    for sign in (sign for failure in failures for sign in SIGNS if sign in failure):
        raise WorkFailed(
            f"{sign}: the disk of {storage.home()} is full. What is done is kept; "
            "free some space (see `boldcast cache`), and run the job again"
        )
