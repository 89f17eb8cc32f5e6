"""The only uses of Ray's private names. Each prevents outside contact or a hang, and has a test of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray._private import ray_constants, state

# A resource of the head alone. A server without a token needs it to keep outside callers out: on any other node, it
# could not tell whose socket is calling. Ray's public ways to find the head need the dashboard.
HEAD_NODE = "node:__internal_head__"


@contextmanager
def on_loopback() -> Iterator[None]:
    """Keep a new node from looking up its route to a public address. Ray has read this setting at its import."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def free_resources() -> dict[str, dict[str, float]]:
    """What nobody holds on each node, by its id. Workers that were sized by the cluster's total could wait for ever."""
    return state.available_resources_per_node()


def autoscaling_groups() -> list[tuple[dict[str, int], int]]:
    """Each group's resources for a node, and its most nodes or −1. A job would wait for ever for more than these."""
    config = state.state.get_cluster_config()
    return [(dict(group.resources), group.max_count) for group in (config.node_group_configs if config else ())]


def stopper_of(dataset: Any) -> Callable[[], None]:
    """A function that ends the dataset's next run, even while that waits for the actors of a lost node."""
    executor = dataset._create_executor()
    dataset._create_executor = lambda: executor
    return lambda: executor.shutdown(force=False)  # by force, it would wait for the tasks of the lost node
