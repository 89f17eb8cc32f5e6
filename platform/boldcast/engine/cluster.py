"""Connecting to Ray: the cluster at `RAY_ADDRESS`, or else a private one that stays on loopback."""

import logging
import os
import secrets
import tempfile
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.util.annotations import RayDeprecationWarning
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from boldcast import storage
from boldcast.errors import InputError, WorkFailed, some
from boldcast.job.schema import Resources

# Ray keeps the first token that a process sees, so one serves all of this process's clusters.
TOKEN = secrets.token_hex(32)


@dataclass(frozen=True)
class Capacity:
    cpus: int
    gpus: int
    node_cpus: int  # of the smallest node
    memory_bytes: int

    def threads_each(self, workers: int) -> int:
        return max(1, min(self.cpus // workers, self.node_cpus))


@contextmanager
def connected(resources: Resources, verbose: bool = False) -> Iterator[Capacity]:
    """A Ray that the caller has already started is used as it is, and left running."""
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(_quiet())
        if not ray.is_initialized():
            if os.environ.get("RAY_ADDRESS", "local") != "local":
                _join(verbose)
                stack.callback(ray.shutdown)
                _check_shared_home()
            else:
                stack.enter_context(_private_cluster(resources, verbose))
        try:
            yield _capacity(resources)
        except ray.exceptions.RayError as error:
            raise WorkFailed(f"Ray could not finish the work; what is done is kept. {error}") from error


@contextmanager
def _private_cluster(resources: Resources, verbose: bool) -> Iterator[None]:
    real_home = Path.home()
    cache = os.environ.get("XDG_CACHE_HOME") or str(real_home / ".cache")
    # Socket paths are limited to about 100 bytes, and a scheduler's TMPDIR can be longer than that.
    parent = os.environ.get("RAY_TMPDIR") or (None if len(tempfile.gettempdir()) < 25 else "/tmp")
    with tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True) as scratch:
        # Ray queries cloud metadata addresses at start-up unless its home has this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        for_session = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what keeps a node on loopback
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": TOKEN,
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_worker_niceness": "0",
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
                        num_cpus=resources.cpus or _usable_cpus(),
                        num_gpus=resources.gpus,
                        include_dashboard=False,
                        _temp_dir=scratch,
                    )
                yield
            finally:
                ray.shutdown()


def _init(verbose: bool, **options: Any) -> None:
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


def _join(verbose: bool) -> None:
    try:
        _init(verbose)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"cannot join Ray at RAY_ADDRESS={os.environ['RAY_ADDRESS']} ({error}); correct or unset it"
        ) from None


def _check_shared_home() -> None:
    marker = storage.home() / f".seen-{uuid.uuid4().hex}"
    storage.write_text(marker, "")
    sees = ray.remote(num_cpus=0)(lambda: marker.exists())
    nodes = _working_nodes()
    try:
        checks = [
            sees.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)) for node in nodes
        ]
        answers = ray.get([check.remote() for check in checks])
    finally:
        marker.unlink()
    if blind := [node["NodeName"] for node, seen in zip(nodes, answers, strict=True) if not seen]:
        raise InputError(
            f"{some(blind)} cannot see {storage.home()}; set BOLDCAST_HOME to a folder that all nodes share"
        )


def _working_nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _capacity(limits: Resources) -> Capacity:
    nodes = [node["Resources"] for node in _working_nodes()]
    if not nodes:
        raise InputError("the Ray cluster has no node with a CPU; start a worker")
    cpus, gpus, memory = (int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU", "memory"))
    cpus, gpus = min(cpus, limits.cpus or cpus), gpus if limits.gpus is None else min(gpus, limits.gpus)
    return Capacity(cpus, min(gpus, cpus), int(min(node["CPU"] for node in nodes)), memory)


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray's libraries attach handlers as they are imported and run, so logging is turned off as a whole."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=RayDeprecationWarning)
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logging.disable(before)
