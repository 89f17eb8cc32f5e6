"""Things that befall a running command. Those that stop it also check how it ends."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from clusters import tagged


def press_ctrl_c(command, worker):
    os.killpg(command.process.pid, signal.SIGINT)
    assert "run the same command" in command.ends(130)


def terminate(command, worker):
    command.process.terminate()
    assert "run the same command" in command.ends(143)


def reach_the_time_limit(command, worker):
    """Slurm signals every process of the job, and Ray's node may take the driver with it."""
    for process in tagged(command.tag):
        with suppress(psutil.Error):
            process.terminate()
    assert "is done is kept" in command.ends(143, 1)


def kill_the_driver(command, worker):
    command.process.kill()
    command.ends(-signal.SIGKILL)


def kill_the_node(command, worker):
    next(parent for parent in psutil.Process(worker).parents() if parent.name() == "raylet").kill()
    assert "run the job again" in command.ends(1)


def small_disk(folder):
    """The shell line that mounts it, for a command's `before`."""
    folder.mkdir(parents=True)
    return f"mount -t tmpfs -o size=1m none {folder}"


def fill_the_disk(command, folder):
    with pytest.raises(OSError, match="No space"):
        Path(f"/proc/{command.process.pid}/root{folder}/filler").write_bytes(bytes(2**21))
