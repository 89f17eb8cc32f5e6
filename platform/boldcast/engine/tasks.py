"""Independent pieces of work as Ray tasks."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray

from boldcast.engine.attempts import MOST_CRASHES, gave_up
from boldcast.engine.capacity import Capacity
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.grant import Grant, Runner

TASKS_PER_WORKER = 4  # enough to even out their lengths; within a task, features are read once
POLL_SECONDS = 1.0  # between looks for lost nodes
DEATHS = (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError)


@dataclass(frozen=True)
class _Share:
    groups: Sequence[Sequence[Any]]
    crashes: int = 0

    @property
    def items(self) -> list[Any]:
        return [item for group in self.groups for item in group]

    def after_crash(self) -> list["_Share"]:
        """Halves, which narrow a crash down to its item. That gets a second chance, and then none is left."""
        if len(self.items) == 1:
            return [_Share(self.groups, self.crashes + 1)] if self.crashes + 1 < MOST_CRASHES else []
        parts = self.groups if len(self.groups) > 1 else [[item] for item in self.items]
        return [_Share(parts[: len(parts) // 2]), _Share(parts[len(parts) // 2 :])]


def as_tasks(run: Runner, groups: Sequence[Sequence[Any]], capacity: Capacity, uses_device: bool = True) -> list[str]:
    """Call `run(items, device)`, or `run(items)` without `uses_device`, on shares of the groups. Returns what failed.

    A group stays within one task unless it kills its worker. Its items are then run again, so `run` should skip what
    is done. An item that keeps killing its worker is given up, and named by `str(item)`.
    """
    if not (groups := [group for group in groups if group]):
        return []
    capacity = capacity.remaining()
    workers = min(len(groups), (uses_device and capacity.gpus) or capacity.cpus)
    grant = Grant.each_of(workers, capacity, uses_device)
    task = ray.remote(num_cpus=grant.threads, num_gpus=int(grant.has_gpu), max_retries=0)(_run_share)
    count = min(len(groups), TASKS_PER_WORKER * workers)
    queue = deque(_Share(groups[n * len(groups) // count : (n + 1) * len(groups) // count]) for n in range(count))
    running: dict[ray.ObjectRef, _Share] = {}
    failures: list[str] = []
    try:
        while queue or running:
            while queue and len(running) < workers:  # `resources` may grant less than the cluster has
                share = queue.popleft()
                running[task.remote(grant, run, share.items)] = share
            ended, _ = ray.wait(list(running), timeout=POLL_SECONDS)
            if not ended:
                capacity = capacity.remaining()  # raises, rather than wait for ever, if no node is left for them
                continue
            share = running.pop(ended[0])
            try:
                failures += (found := ray.get(ended[0]))
                stop_if_disk_is_full(found)
            except DEATHS:
                queue += (again := share.after_crash())
                failures += [] if again else [gave_up(share.items[0])]
    finally:
        for abandoned in running:
            ray.cancel(abandoned, force=True)
    return failures


def _run_share(grant: Grant, run: Runner, items: Sequence[Any]) -> list[str]:
    return grant.run(run, items)
