"""What a worker is given along with its work."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from boldcast import __version__
from boldcast.engine.cluster.attempts import Attempts
from boldcast.engine.cluster.capacity import Capacity
from boldcast.engine.cluster.joining import WRONG_VERSION, folder_faults
from boldcast.engine.cluster.quarantine import GpuId
from boldcast.errors import GpuFault, GpuUnusable, JobStopped, KernelAssertion
from boldcast.network import SILENT
from boldcast.store import files
from boldcast.store.home import Store
from boldcast.work import Failure, Worker

PASSED_ON = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", *SILENT)
HANDOVER_SECONDS = 1.0  # so that the quarantine asks for a bad GPU before the worker's successor does


@dataclass(frozen=True)
class WorkerResources:
    """One worker's cores and GPU, and the settings that it takes from the job rather than from its node."""

    threads: int
    has_gpu: bool
    environment: dict[str, str]
    version: str
    home_sign: Path
    umask: int
    quarantine: Any

    @staticmethod
    def each_of(workers: int, capacity: Capacity, store: Store, uses_device: bool = True) -> WorkerResources:
        """An equal share for each of this many workers. Those that use no device get one core."""
        return WorkerResources(
            capacity.threads_each(workers) if uses_device else 1,
            uses_device and bool(capacity.gpus),
            {name: os.environ[name] for name in PASSED_ON if name in os.environ},
            __version__,
            store.sign(),
            files.umask(),
            capacity.quarantine,
        )

    def enter(self, uses_device: bool = True) -> Worker:
        """Set up the process that calls this. Its node is checked, since it may have joined after the job did."""
        faults = folder_faults(self.home_sign.parent, self.home_sign, is_written=False)
        if self.version != __version__:
            faults.append(WRONG_VERSION.format(__version__, self.version))
        if faults:
            raise JobStopped(f"{socket.gethostname()}: {'; '.join(faults)}")
        os.environ.update(self.environment)
        os.umask(self.umask)
        gpus = range(len(ray.get_gpu_ids()) if uses_device and self.has_gpu else 0)
        for index in gpus:
            if cause := ray.get(self.quarantine.bad.remote()).get(GpuId.own(index)):
                raise GpuUnusable(cause).at(index)
        if uses_device:
            from boldcast.devices import checked_gpu, worker_device

            worker_device(self.threads, self.has_gpu)
            for index in gpus[1:]:
                checked_gpu(index)
        return Worker(self.has_gpu and uses_device)

    @contextmanager
    def guarded(self, attempts: Attempts) -> Iterator[None]:
        """Run a worker's code. A `GpuFault` ends its process, and Ray gives the work to another as after a crash.

        The fault counts against the GPU, and not against the work. The driver hears of any other that ends the job.
        """
        with attempts.passing_on_stops():
            try:
                yield
            except KernelAssertion as fault:
                attempts.explain(Failure("", str(fault), "error"))
                os._exit(1)
            except GpuFault as fault:
                attempts.excuse()
                gpu = GpuId.own(fault.index)
                is_bad = ray.get(self.quarantine.report.remote(gpu, str(fault), isinstance(fault, GpuUnusable)))
                attempts.post(f"{gpu}: {fault}. {'It is set aside' if is_bad else 'Its worker is replaced'}.")
                time.sleep(HANDOVER_SECONDS * is_bad)
                os._exit(1)
