"""Joining the workers of one fit. Ray Train's own set-up has torch listen on every interface, without a token."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import ray
from ray import train
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig
from torch import distributed

PATIENCE = timedelta(minutes=30)  # the others wait while the first worker scores and saves


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the GPUs of the node's other workers


class WithoutProcessGroup(TorchConfig):
    """Has Ray Train choose each worker's GPU, and leave the rest to `process_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


@contextmanager
def process_group(has_gpu: bool) -> Iterator[None]:
    """For each worker of a trainer. Workers on one machine meet on loopback, and others at the first one's address."""
    context = train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    is_one_machine = context.get_local_world_size() == size
    if is_one_machine:
        loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        # NCCL still moves the gradients by NVLink, PCIe or shared memory.
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=f"={loopback}", NCCL_NET="Socket")
    store = _store("127.0.0.1" if is_one_machine else ray.util.get_node_ip_address(), rank, size)
    distributed.init_process_group(
        "nccl" if has_gpu else "gloo", store=store, rank=rank, world_size=size, timeout=PATIENCE
    )
    yield
    distributed.destroy_process_group()  # not after a failure, when it could wait for workers that Ray is about to end


def _store(own_address: str, rank: int, size: int) -> distributed.Store:
    if rank:
        host, port = broadcast_from_rank_zero(None)
        return distributed.TCPStore(host, port, size, timeout=PATIENCE)
    # Torch ignores the address when it opens a socket itself.
    listener = socket.create_server((own_address, 0), family=socket.AF_INET6 if ":" in own_address else socket.AF_INET)
    host, port = broadcast_from_rank_zero((own_address, listener.getsockname()[1]))
    return distributed.TCPStore(host, port, size, is_master=True, timeout=PATIENCE, master_listen_fd=listener.detach())
