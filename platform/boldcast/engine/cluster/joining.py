"""Checks on a cluster that someone else has started."""

import pickle
import socket
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import ray

import boldcast
from boldcast.engine.cluster.capacity import Capacity
from boldcast.errors import BoldcastError, InputError, Problems, some
from boldcast.network import cluster_address
from boldcast.store.buckets.path import BucketPath
from boldcast.store.files import is_read_only, is_readable, write_text
from boldcast.store.home import Store

ANSWER_SECONDS = 5
CHECK_SECONDS = 180  # a worker's first start can read all its packages over a network
WRONG_VERSION = "its boldcast version is {}, but the job's is {}; install the same"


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
    signs = ({study: _a_file_in(study)} if study else {}) | written
    wanted, pickled = boldcast.__version__, pickle.dumps([(at, sign, at in written) for at, sign in signs.items()])

    def inspect() -> list[str]:  # sent whole, since the node may not have this version of boldcast
        try:
            from boldcast import __version__ as version
        except ImportError:
            version = "none"
        if version != wanted:
            return [WRONG_VERSION.format(version, wanted)]
        from boldcast.engine.cluster.joining import folder_faults

        return [fault for place in pickle.loads(pickled) for fault in folder_faults(*place)]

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
        return ray.get(check)
    except ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError:  # the job goes on without that node
        return []


def _a_file_in(folder: Path) -> Path:
    entries = (path for path in folder.glob("[!.]*") if is_readable(path))
    return min(entries, key=lambda path: (path.is_dir(), path), default=folder)


def folder_faults(folder: Path, sign: Path, is_written: bool) -> list[str]:
    """What keeps this node from using a folder, which is known by the file `sign`."""
    try:
        is_usable = is_readable(sign) and not (is_written and is_read_only(folder))
    except BoldcastError as error:
        return [str(error)]
    if is_usable:
        return []
    if isinstance(folder, BucketPath):
        return [f"does not find the job's files in {folder}; give every node the same endpoint and credentials"]
    return [f"cannot use {folder}; put it on a file system that all nodes mount at this path, or in a bucket"]
