"""Checks on a cluster that someone else has started."""

import os
import socket
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import ray

import boldcast
from boldcast.engine.cluster.capacity import Capacity
from boldcast.errors import InputError, Problems, some
from boldcast.network import cluster_address
from boldcast.store.files import write_text
from boldcast.store.home import Store

ANSWER_SECONDS = 5
CHECK_SECONDS = 180  # a worker's first start can read all its packages over a network


def cannot_join(reason: str) -> InputError:
    """The error for a cluster that cannot be joined."""
    return InputError(f"cannot join Ray at RAY_ADDRESS={cluster_address()}: {reason}")


def require_reachable(address: str) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address == "auto":
        return
    if "://" in address:
        raise cannot_join(
            "a job must run on a node of the cluster; send it there with `ray job submit`, "
            "or on a node give the head's HOST:PORT"
        )
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), ANSWER_SECONDS).close()
    except (OSError, ValueError) as error:
        raise cannot_join(f"{error}; correct it, or unset it to run on this machine") from None


def check_nodes(capacity: Capacity, store: Store, out: Path, study: Path | None) -> None:
    """Every other node must have this version of boldcast, and see the same folders at the same paths."""
    own = ray.get_runtime_context().get_node_id()
    if not (nodes := [node for node in capacity.nodes if node.id not in ("", own)]):
        return
    # A folder of the same name on a node's own disk is not the same folder, so each is known by a file in it.
    written = {store.root: store.sign(), out: out / f".seen-{uuid.uuid4().hex}"}
    signs, wanted = ({study: _a_file_in(study)} if study else {}) | written, boldcast.__version__

    def inspect() -> tuple[str, str, list[Path]]:  # sent whole, since the node may not have boldcast
        try:
            from boldcast import __version__ as version
        except ImportError:
            version = "none"
        usable = {folder: os.access(sign, os.R_OK) for folder, sign in signs.items()}
        return version, wanted, [at for at in signs if not usable[at] or (at in written and not os.access(at, os.W_OK))]

    try:
        write_text(written[out], "")
        task = ray.remote(num_cpus=0)(inspect)
        checks = [task.options(label_selector={"ray.io/node-id": node.id}).remote() for node in nodes]
        answered, _ = ray.wait(checks, num_returns=len(checks), timeout=CHECK_SECONDS)
    finally:
        written[out].unlink(missing_ok=True)
    faults: dict[str, list[str]] = {}
    for node, check in zip(nodes, checks, strict=True):
        for fault in _answer(check) if check in answered else ["cannot start a worker; see Ray's logs there"]:
            faults.setdefault(fault, []).append(node.name)
    Problems(f"{some(names)}: {fault}" for fault, names in faults.items()).raise_any()


def _answer(check: ray.ObjectRef) -> list[str]:
    try:
        return node_faults(*ray.get(check))
    except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):  # the job goes on without that node
        return []


def _a_file_in(folder: Path) -> Path:
    entries = (path for path in folder.glob("[!.]*") if os.access(path, os.R_OK))
    return min(entries, key=lambda path: (path.is_dir(), path), default=folder)


def node_faults(version: str, jobs_version: str, unusable: list[Path]) -> list[str]:
    """What is wrong with a node, for the user."""
    faults = [f"cannot use {folder}; put it on a file system that all nodes mount at this path" for folder in unusable]
    if version != jobs_version:
        faults.append(f"its boldcast version is {version}, but the job's is {jobs_version}; install the same")
    return faults
