"""What a worker is given along with its work."""

import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boldcast import __version__, network, storage
from boldcast.engine.capacity import Capacity
from boldcast.engine.joining import node_faults
from boldcast.errors import WorkFailed

if TYPE_CHECKING:
    import torch

PASSED_ON = ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", *network.SILENT)

Runner = Callable[..., list[str]]  # takes the items and, if it uses one, a device; returns what failed


@dataclass(frozen=True)
class Grant:
    threads: int
    has_gpu: bool
    uses_device: bool
    environment: dict[str, str]  # a cluster's workers have their own, which may not point at the driver's caches
    version: str
    home_sign: Path
    umask: int  # the driver's; a cluster's workers have that of whoever started it

    @staticmethod
    def each_of(workers: int, capacity: Capacity, uses_device: bool = True) -> "Grant":
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        return Grant(
            capacity.threads_each(workers) if uses_device else 1,
            uses_device and bool(capacity.gpus),
            uses_device,
            environment | {"BOLDCAST_HOME": str(storage.home())},
            __version__,
            storage.home_sign(),
            storage.umask(),
        )

    def enter(self) -> None:
        """The checks are for a node that joined after the job connected, such as an autoscaler's."""
        unusable = [] if os.access(self.home_sign, os.R_OK) else [self.home_sign.parent]
        if faults := node_faults(__version__, self.version, unusable):
            raise WorkFailed(f"{socket.gethostname()}: {'; '.join(faults)}")
        os.environ.update(self.environment)
        os.umask(self.umask)

    def device(self) -> "torch.device":
        from boldcast.devices import worker_device

        return worker_device(self.threads, self.has_gpu)

    def run(self, run: Runner, items: Sequence[Any]) -> list[str]:
        self.enter()
        return run(items, self.device()) if self.uses_device else run(items)
