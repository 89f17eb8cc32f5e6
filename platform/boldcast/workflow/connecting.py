"""What surrounds a job's stages: Ray when it is needed, metrics, and a clean stop."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from boldcast import monitoring, storage
from boldcast.engine.interrupts import sigterm_as_interrupt
from boldcast.job.schema import Job
from boldcast.network import cluster_address
from boldcast.workflow.display import say
from boldcast.workflow.locks import using_caches

if TYPE_CHECKING:
    from boldcast.engine.capacity import Capacity


class Connect:
    """Connects on its first call, so that a finished job never starts Ray. Each call gives what the job may use."""

    def __init__(self, job: Job, verbose: bool, stack: ExitStack) -> None:
        self._job, self._verbose, self._stack = job, verbose, stack
        self.resources = job.resources
        is_running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        # Slight work stays in the driver, unless the user has provided a cluster or asked for what only Ray has.
        self.is_optional = not (
            is_running or cluster_address() or job.resources.gpus or job.resources.workers_per_fit > 1
        )
        self._capacity: Capacity | None = None
        self._written = [storage.home()]
        self._checked = 0

    def will_write(self, folder: Path) -> None:
        """Every node must see this folder, which the next call checks."""
        if folder not in self._written:
            self._written.append(folder)

    def release(self) -> None:
        """Leave Ray, for the stages that need none."""
        self._stack.close()
        self._capacity, self._checked = None, 0

    def __call__(self) -> "Capacity":
        from boldcast.engine.cluster import connected
        from boldcast.engine.joining import check_nodes

        if self._capacity is None:
            self._capacity = self._stack.enter_context(connected(self.resources, self._verbose))
            for note in self._capacity.notes:
                say(f"Note: {note}", "yellow")
        self._capacity = self._capacity.remaining()
        if self._checked < len(self._written):
            check_nodes(self._capacity, self._written, [self._job.study.root] if self._job.study else [])
            self._checked = len(self._written)
        return self._capacity


@contextmanager
def ray_on_demand(job: Job, verbose: bool) -> Iterator[Connect]:
    with sigterm_as_interrupt():
        try:
            with monitoring.serving_metrics(), using_caches(), ExitStack() as stack:
                yield Connect(job, verbose, stack)
        except KeyboardInterrupt:
            say("Stopped. What is done is kept; run the same command to carry on.", "yellow")
            raise
