"""Starting and stopping a server, for `boldcast serve`."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve

from boldcast.engine.cluster.capacity import Capacity
from boldcast.engine.cluster.connection import connected
from boldcast.errors import InputError, WorkFailed
from boldcast.job.schema import Resources
from boldcast.network import cluster_address
from boldcast.network.callers import read_token
from boldcast.options import parse
from boldcast.serving.app import LOGGING, application
from boldcast.serving.gate import is_loopback
from boldcast.serving.proxy import PROXY_SETTINGS
from boldcast.serving.settings import Settings
from boldcast.settings import environment
from boldcast.store.home import Store

NAME = "boldcast"
CORES_PER_EXTRACTOR = 8


@contextmanager
def serving(host: str, port: int, given: Mapping[str, Any], verbose: bool = False) -> Iterator[str]:
    """Run a server with the `given` settings while the block runs. Yields its address once it answers."""
    parse(Settings, dict(given), "--set")
    if not is_loopback(host) and not read_token():
        raise InputError(
            f"--host: other machines could reach '{host}'; set BOLDCAST_TOKEN to a long secret, or leave the option out"
        )
    if not ray.is_initialized() and not cluster_address():
        _require_free(host, port)
    passed_on = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    with (
        environment({} if cluster_address() else PROXY_SETTINGS),
        connected(Resources(), verbose) as capacity,
    ):
        settings = parse(Settings, _fitted_to(capacity, given), "--set")
        try:
            serve.start("HeadOnly", {"host": host, "port": port}, logging_config=LOGGING)
            serve.run(application(settings, passed_on | {"BOLDCAST_HOME": str(Store.configured().root)}), name=NAME)
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        except RuntimeError as error:
            raise WorkFailed(f"the server could not start: {error}") from error
        finally:
            serve.delete(NAME)  # and not all of Serve, which on a shared cluster may run other applications


def _fitted_to(capacity: Capacity, given: Mapping[str, Any]) -> dict[str, Any]:
    """An extractor for each GPU or, without GPUs, for each few cores."""
    cores = int(given.get("extractor_cpus", min(capacity.threads_each(capacity.gpus or 1), CORES_PER_EXTRACTOR)))
    gpus = float(given.get("extractor_gpus", min(capacity.gpus, 1)))
    if cores > capacity.node_cpus or gpus > capacity.gpus:
        raise InputError(
            f"--set: there are {capacity.node_cpus} cores on a node and {capacity.gpus} GPUs; "
            "lower extractor_cpus or extractor_gpus"
        )
    most = int(capacity.gpus / gpus) if gpus else capacity.cpus // cores
    return {"extractor_cpus": cores, "extractor_gpus": gpus, "extractors": most, **given}


def _require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --port or --host"
        ) from None
