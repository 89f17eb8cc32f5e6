"""Running the system's programs that the deployment files are written for."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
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


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def daemon(command, log, is_ready, **options):
    """Ends with all its children. `is_ready` may fail to connect for as long as it is starting."""

    def has_started():
        assert process.poll() is None, log.read_text()
        with suppress(OSError):
            return is_ready()

    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        eventually(has_started, log.read_text)
        yield process
    finally:
        if process.poll() is None:
            family = [process, *process.children(recursive=True)]
            process.terminate()
            psutil.wait_procs([process], timeout=30)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
