"""Connecting to Ray: the cluster at `RAY_ADDRESS`, or else a private one that stays on loopback."""

import logging
import os
import secrets
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants, worker
from ray.util.annotations import RayDeprecationWarning

from boldcast import storage
from boldcast.engine.capacity import Capacity, survey
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.interrupts import handlers_restored, sigterm_as_interrupt
from boldcast.engine.joining import cannot_join, cluster_address, require_reachable
from boldcast.errors import WorkFailed
from boldcast.job.schema import Resources

# Ray keeps the first token that a process sees, so one serves all of this process's clusters.
TOKEN = secrets.token_hex(32)
LAST_WORDS = "Error: the job was killed, or its Ray node died. What is done is kept; run the job again to carry on."


@contextmanager
def connected(resources: Resources, verbose: bool = False) -> Iterator[Capacity]:
    """A Ray that the caller has already started is used as it is, and left running."""
    with sigterm_as_interrupt(), ExitStack() as stack:
        if not verbose:
            stack.enter_context(_quiet())
        address = cluster_address()
        if not ray.is_initialized():
            stack.enter_context(_joined(address, verbose) if address else _private_cluster(resources, verbose))
        try:
            yield survey(resources, is_shared=bool(address))
        except ray.exceptions.RayError as error:
            stop_if_disk_is_full([str(error)])
            cause = str(error).strip() if verbose else str(error).strip().splitlines()[-1]
            raise WorkFailed(f"Ray could not finish the work; what is done is kept. {cause}") from error


@contextmanager
def _joined(address: str, verbose: bool) -> Iterator[None]:
    require_reachable(address)
    try:
        try:
            _init(verbose)
        except Exception as error:
            reason = str(error).strip().splitlines()[0].rstrip(".")
            raise cannot_join(f"{reason}; run the job on one of its nodes, with its RAY_AUTH_TOKEN") from None
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_cluster(resources: Resources, verbose: bool) -> Iterator[None]:
    real_home = Path.home()
    cache = os.environ.get("XDG_CACHE_HOME") or str(real_home / ".cache")
    # Socket paths are limited to about 100 bytes, and a scheduler's TMPDIR can be longer than that.
    parent = os.environ.get("RAY_TMPDIR") or (None if len(tempfile.gettempdir()) < 25 else "/tmp")
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True) as scratch,
        _outlived(scratch) as watch,
    ):
        # Ray queries cloud metadata addresses at start-up unless its home has this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        for_session = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what keeps a node on loopback
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": TOKEN,
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_worker_niceness": "0",
            "RAY_gcs_rpc_server_reconnect_timeout_s": "5",  # or a killed job leaves workers waiting for it for a minute
            # Decoding waits on the models. Ray would end its worker after a second, and pay the imports again.
            "RAY_idle_worker_killing_time_threshold_ms": "120000",
        }
        for_daemons = {
            "HOME": scratch,
            "XDG_CACHE_HOME": cache,
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or str(real_home / ".local"),
            "BOLDCAST_HOME": str(storage.home()),
        }
        with patch.dict(os.environ, for_session), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            try:
                with patch.dict(os.environ, for_daemons):
                    _init(
                        verbose,
                        address="local",
                        num_cpus=min(resources.cpus or _usable_cpus(), _usable_cpus()),
                        num_gpus=0 if resources.gpus == 0 else None,
                        include_dashboard=False,
                        _temp_dir=scratch,
                    )
                watch(_agents(scratch))
                yield
            finally:
                _shut_down(scratch)


@contextmanager
def _outlived(scratch: str) -> Iterator[Callable[[list[int]], None]]:
    """If its node dies, Ray ends the driver at once and in silence. A shell is left to say so, and to tidy up."""
    script = """
        trap "" INT TERM HUP
        while read line; do [ "$line" = ended ] && exit; agents=$line; done
        kill -9 $agents 2>/dev/null; echo "$LAST_WORDS" >&2; sleep 1; rm -rf -- "$SCRATCH"
    """
    environment = os.environ | {"LAST_WORDS": LAST_WORDS, "SCRATCH": scratch}
    shell = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, env=environment, text=True)
    try:
        yield lambda agents: print(*agents, file=shell.stdin, flush=True)
    finally:
        shell.communicate("ended\n")


def _processes(scratch: str) -> list[psutil.Process]:
    processes = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(scratch in word for word in child.cmdline()):
                processes += [child, *child.children(recursive=True)]
    return processes


def _agents(scratch: str) -> list[int]:
    """These live as long as their node, and would outlive a killed driver by a minute."""
    agents = []
    for process in _processes(scratch):
        with suppress(psutil.Error):
            if any(word.endswith(("Agent", "agent.py", "agent/main.py")) for word in process.cmdline()[:4]):
                agents.append(process.pid)
    return agents


def _shut_down(scratch: str) -> None:
    """Ray's workers and agents would outlive `ray.shutdown` by a few seconds."""
    processes = _processes(scratch)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def _init(verbose: bool, **options: Any) -> None:
    with handlers_restored():
        if verbose:
            ray.init(**options)
            return
        # Ray's C++ core writes straight to the terminal, even to say that it has been told not to.
        with patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL="fatal"), _muted(1), _muted(2):
            ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)


@contextmanager
def _muted(descriptor: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


def _usable_cpus() -> int:
    """Ray heeds a container's quota, but not the cores that a scheduler has bound this process to."""
    from ray._private.utils import get_num_cpus

    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(bound, int(get_num_cpus(override_docker_cpu_warning=True))))


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray's libraries attach handlers as they are imported and run, so logging is turned off as a whole."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        # Ray also prints its nodes' logs whenever a worker dies, which the job reports in its own words.
        with warnings.catch_warnings(), patch.object(worker, "print_to_stdstream", lambda *_, **__: None):
            warnings.filterwarnings("ignore", category=RayDeprecationWarning)
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logging.disable(before)
