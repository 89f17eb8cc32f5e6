"""Running the system's programs that the deployment files are written for."""

import shutil
import subprocess
import time

import pytest


def require(*names, packages):
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}, from Debian's {packages}")


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def eventually(condition, explain=lambda: "", seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.3)
    return value
