"""The workers that share one fit. Each takes part of every batch, and their gradients are averaged."""

from dataclasses import dataclass

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's place in torch's default process group. A group of one needs no process group at all."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the worker that scores and saves."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """Return this worker's part of a batch of `count` examples. It may be empty if the batch is small."""
        return slice(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def mean(self, value: torch.Tensor) -> torch.Tensor:
        """Return the mean of a tensor over the workers."""
        if self.size > 1:
            distributed.all_reduce(value := value.detach() / self.size)
        return value

    def from_main[Value](self, value: Value) -> Value:
        """Return the first worker's value, which can be anything that pickles. Every worker must call this."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def from_each[Value](self, value: Value) -> list[Value]:
        """Return all the workers' values, in their order. Every worker must call this."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """Wrap the module so that a backward pass averages its gradients. Every worker must call this."""
        # A worker's share may lack a subject, and so leave that subject's weights unused.
        return DistributedDataParallel(module, find_unused_parameters=True) if self.size > 1 else module

    def gather(self, own: torch.Tensor, count: int) -> torch.Tensor:
        """Join the workers' (share, width) rows into (count, width).

        A loss on the result has the whole batch's gradient, once that is averaged over the workers.
        """
        if self.size == 1:
            return own
        rows = own.new_zeros(count, own.shape[1])
        rows[self.share(count)] = own.detach()
        distributed.all_reduce(rows)
        rows[self.share(count)] = own.detach() + self.size * (own - own.detach())
        return rows
