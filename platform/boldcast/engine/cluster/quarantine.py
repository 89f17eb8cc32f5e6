"""Setting bad GPUs aside for the rest of a job. This runs as an actor beside the driver.

Ray cannot be told to avoid one GPU, and a worker that fails fast would draw all the work. So an idle actor holds the
GPU, and the job goes on as it does after the loss of a node.
"""

import socket
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import ray

MOST_FAULTS = 2  # of one GPU, since a new process often cures the first
HOLD_SECONDS = 30  # to wait for a bad GPU to come free


class GpuId(NamedTuple):
    """One GPU of a cluster."""

    node: str
    number: str
    host: str

    @staticmethod
    def own(index: int = 0) -> GpuId:
        """The GPU that Ray has given to this worker. If it has given several, the one that torch knows by `index`."""
        given = ray.get_gpu_ids()
        number = given[index if len(given) > 1 else 0]  # a member of a group also sees its neighbours' GPUs
        return GpuId(ray.get_runtime_context().get_node_id(), str(number), socket.gethostname())

    def __str__(self) -> str:
        return f"GPU {self.number} of {self.host} (node {self.node[:8]})"


class Quarantine:
    """The faults of a job's GPUs."""

    def __init__(self) -> None:
        self._faults: Counter[GpuId] = Counter()
        self._bad: dict[GpuId, str] = {}
        self._holders: dict[GpuId, Any] = {}
        self._seeking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # by node

    def report(self, gpu: GpuId, cause: str, is_lasting: bool) -> bool:
        """Count a fault, and return whether the GPU is now set aside."""
        self._faults[gpu] += 1
        if is_lasting or self._faults[gpu] >= MOST_FAULTS:
            self._bad.setdefault(gpu, cause)
            threading.Thread(target=self._hold, args=[gpu], daemon=True).start()
        return gpu in self._bad

    def bad(self) -> dict[GpuId, str]:
        """The GPUs that are set aside, with the cause of each."""
        return self._bad

    def faults(self) -> int:
        """How many have been reported."""
        return self._faults.total()

    def _hold(self, gpu: GpuId) -> None:
        """Take the node's GPUs one by one until this one comes, and then give back the sound ones."""
        holder: Any = ray.remote(num_cpus=0, num_gpus=1, label_selector={"ray.io/node-id": gpu.node})(_Holder)
        taken = []
        # If another job has it, the next worker that gets it reports it again.
        with self._seeking[gpu.node], suppress(ray.exceptions.RayError):
            while gpu not in self._holders:
                taken.append(holder.remote())
                if (found := ray.get(taken[-1].gpu.remote(), timeout=HOLD_SECONDS)) in self._bad:
                    self._holders[found] = taken.pop()
        for other in taken:
            ray.kill(other)


class _Holder:
    def gpu(self) -> GpuId:
        return GpuId.own()
