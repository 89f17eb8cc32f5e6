"""Connecting to Ray: the cluster at `RAY_ADDRESS`, or else a private one that stays on loopback."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import ray

from boldcast.engine.capacity import Capacity, survey
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.interrupts import sigterm_as_interrupt
from boldcast.engine.joining import cannot_join, require_reachable
from boldcast.engine.private import private_cluster
from boldcast.engine.quiet import quiet, start_ray
from boldcast.errors import WorkFailed
from boldcast.job.schema import Resources
from boldcast.network import cluster_address


@contextmanager
def connected(resources: Resources, verbose: bool = False) -> Iterator[Capacity]:
    """A Ray that the caller has already started is used as it is, and left running."""
    with sigterm_as_interrupt(), ExitStack() as stack:
        if not verbose:
            stack.enter_context(quiet())
        address = cluster_address()
        if not ray.is_initialized():
            stack.enter_context(_joined(address, verbose) if address else private_cluster(resources, verbose))
        try:
            yield survey(resources, is_shared=bool(address))
        except ray.exceptions.RayError as error:
            stop_if_disk_is_full([str(error)])
            cause = str(error).strip() if verbose else _cause(str(error))
            raise WorkFailed(f"Ray could not finish the work; what is done is kept. {cause}") from error


def _cause(traceback: str) -> str:
    """A worker's own message, which Ray Data follows with advice, or else the last line."""
    return (re.findall(r"^boldcast\.errors\.\w+: (.+)", traceback, re.M) or traceback.strip().splitlines())[-1]


@contextmanager
def _joined(address: str, verbose: bool) -> Iterator[None]:
    require_reachable(address)
    try:
        try:
            start_ray(verbose)
        except Exception as error:
            reason = str(error).strip().splitlines()[0].rstrip(".")
            raise cannot_join(f"{reason}; run the job on one of its nodes, with its RAY_AUTH_TOKEN") from None
        yield
    finally:
        ray.shutdown()
