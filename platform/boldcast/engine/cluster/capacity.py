"""What a job may use of a cluster, and how workers fit on its nodes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from boldcast.engine.cluster.internals import autoscaling_groups, free_resources
from boldcast.engine.cluster.quarantine import GpuId
from boldcast.errors import InputError, WorkFailed, no_gpu, some
from boldcast.job.schema import Resources

MOST_NODES = 256  # of an autoscaling group without a maximum
APPLE_SILICON = re.compile(r"accelerator_type:M\d(-\w+)?")  # Ray counts its GPU, which boldcast does not use


@dataclass(frozen=True)
class Node:
    """One machine of a cluster."""

    cpus: int
    gpus: int
    memory_bytes: int
    free_cpus: int  # when the job connected
    id: str = ""  # empty for a node that an autoscaler has yet to start
    name: str = ""
    busy_gpus: int = 0  # when the job connected

    @property
    def free_gpus(self) -> int:
        """Those that nobody held."""
        return self.gpus - self.busy_gpus


@dataclass(frozen=True)
class Capacity:
    """The cores and GPUs that a job may use, and the nodes that have them."""

    cpus: int
    gpus: int
    node_cpus: int  # of the smallest node that runs models
    memory_bytes: int
    nodes: tuple[Node, ...] = field(default=(), repr=False)  # those with a CPU
    notes: tuple[str, ...] = ()
    gpu_bytes: int = 0  # the memory of the smallest GPU, or 0 if none has been seen
    quarantine: Any = field(default=None, repr=False)  # the actor, if the job has GPUs
    set_aside: frozenset[GpuId] = frozenset()  # bad GPUs, which are not counted here

    @property
    def workers(self) -> int:
        """How many workers can run models at once."""
        return self.gpus or self.cpus

    @property
    def model_nodes(self) -> list[Node]:
        """The nodes that models run on."""
        return [node for node in self.nodes if node.gpus or not self.gpus]

    def threads_each(self, workers: int) -> int:
        """The most threads with which all the workers find room, since one worker cannot span nodes."""
        threads = max(1, min(self.cpus // workers, self.node_cpus))
        while self.nodes and threads > 1 and self.places(threads) < workers:
            threads -= 1
        return threads

    def require_group(self, workers_per_fit: int) -> None:
        """Refuse more workers for one fit than there are."""
        if workers_per_fit > self.workers:
            have = f"{self.workers} {'GPUs' if self.gpus else 'CPUs'}"
            raise InputError(
                f"resources.workers_per_fit: {workers_per_fit} is more than the {have} there are; lower it"
            )

    def lost_nodes(self) -> list[Node]:
        """The job's nodes that have died."""
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        return [node for node in self.nodes if node.id and node.id not in alive]

    def bad_gpus(self) -> dict[GpuId, str]:
        """All the GPUs that the job has set aside by now, with the cause of each."""
        return ray.get(self.quarantine.bad.remote()) if self.quarantine else {}

    def gpu_faults(self) -> int:
        """How many workers have ended because of their GPUs."""
        return ray.get(self.quarantine.faults.remote()) if self.quarantine else 0

    def has_shrunk(self) -> bool:
        """Whether one of these nodes has died, or one of these GPUs has been set aside."""
        return bool(self.lost_nodes() or self.bad_gpus().keys() - self.set_aside)

    def remaining(self) -> Capacity:
        """The capacity without dead nodes and bad GPUs. A job that had GPUs does not carry on without any."""
        if not self.has_shrunk():
            return self
        try:
            left = survey(Resources(cpus=self.cpus, gpus=self.gpus), False, frozenset(self.bad_gpus()))
        except InputError:
            raise self.losses() from None
        return replace(left, gpu_bytes=self.gpu_bytes, quarantine=self.quarantine)

    def losses(self) -> WorkFailed:
        """The error for a cluster that has lost too much to go on."""
        bad = self.bad_gpus()
        lost = [*(node.name for node in self.lost_nodes()), *bad]
        return WorkFailed(
            *by_cause(bad),
            f"the cluster lost {some(lost)}, and what is left cannot do the work; "
            "what is done is kept, so run the job again once they are back",
        )

    def free_now(self) -> Capacity:
        """The capacity with the nodes that are up, and the room that they have at this moment."""
        return replace(self, nodes=tuple(_without(self.set_aside, _live_nodes(is_shared=True))))

    def places(self, threads: int) -> int:
        """For how many workers of this many threads there was room."""
        return sum(min(node.free_cpus // threads, node.free_gpus if self.gpus else node.cpus) for node in self.nodes)


def by_cause(faults: Mapping[GpuId, str]) -> list[str]:
    """A sentence for each cause, with the GPUs that have it."""
    causes = dict.fromkeys(faults.values())
    return [f"{some(sorted(gpu for gpu in faults if faults[gpu] == cause))}: {cause}" for cause in causes]


def survey(limits: Resources, is_shared: bool, bad: frozenset[GpuId] = frozenset()) -> Capacity:
    """A job takes the nodes that are up. It counts on an autoscaler only for what `limits` asks beyond those."""
    nodes = _without(bad, _live_nodes(is_shared))
    gpus = _gpus(nodes) if limits.gpus is None else limits.gpus
    cpus = limits.cpus or max(1, gpus, _cpus(nodes))
    notes = []
    if (cpus > _cpus(nodes) or gpus > _gpus(nodes)) and (possible := _possible_nodes()):
        nodes = _without(bad, possible)
        notes.append("the job waits for the autoscaler to start the nodes that it lacks")
    if not nodes:
        raise InputError("the Ray cluster has no node with a CPU; start a worker")
    if gpus and not _gpus(nodes):
        raise no_gpu(gpus)
    for key, asked, there in (("cpus", limits.cpus, _cpus(nodes)), ("gpus", limits.gpus, _gpus(nodes))):
        if asked and asked > there:
            notes.append(f"resources.{key} allows {asked}, but there are only {there}")
    cpus = min(cpus, _cpus(nodes))
    gpus = min(gpus, _gpus(nodes), cpus)
    if sum(node.free_cpus for node in nodes) < cpus or sum(node.free_gpus for node in nodes) < gpus:
        notes.append("others are using the cluster, so work may wait for its turn")
    smallest = min(node.cpus for node in nodes if node.gpus or not gpus)
    memory = sum(node.memory_bytes for node in nodes)
    return Capacity(cpus, gpus, smallest, memory, tuple(nodes), tuple(notes), set_aside=bad)


def _without(bad: frozenset[GpuId], nodes: Sequence[Node]) -> list[Node]:
    """An autoscaler counts a node with a bad GPU among those that it may start, which have no ids."""
    left = list(nodes)
    for gpu in bad:
        if places := [n for n, node in enumerate(left) if node.gpus and node.id in (gpu.node, "")]:
            node = left[places[0]]
            left[places[0]] = replace(node, gpus=node.gpus - 1, busy_gpus=max(0, node.busy_gpus - 1))
    return left


def _cpus(nodes: Sequence[Node]) -> int:
    return sum(node.cpus for node in nodes)


def _gpus(nodes: Sequence[Node]) -> int:
    return sum(min(node.gpus, node.cpus) for node in nodes)  # each needs a core to drive it


def _live_nodes(is_shared: bool) -> list[Node]:
    free = free_resources() if is_shared else {}
    nodes = []
    for node in ray.nodes():
        cpus, gpus, memory = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU", "memory"))
        if node["Alive"] and cpus:
            gpus = 0 if any(map(APPLE_SILICON.fullmatch, node["Resources"])) else gpus
            free_cpus, free_gpus = (
                int(free.get(node["NodeID"], node["Resources"]).get(of, 0)) for of in ("CPU", "GPU")
            )
            name = f"{node['NodeManagerHostname']} (node {node['NodeID'][:8]})"
            nodes.append(Node(cpus, gpus, memory, free_cpus, node["NodeID"], name, max(0, gpus - free_gpus)))
    return nodes


def _possible_nodes() -> list[Node]:
    return [
        Node(cpus, resources.get("GPU", 0), resources.get("memory") or cpus * 2**32, cpus)
        for resources, most in autoscaling_groups()
        if (cpus := resources.get("CPU", 0))
        for _ in range(min(most, MOST_NODES) if most >= 0 else MOST_NODES)
    ]
