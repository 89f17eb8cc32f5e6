"""The workers that share one fit. Each takes part of every batch, and their gradients are averaged."""

from dataclasses import dataclass

import torch
import torch.distributed as distributed


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """One worker alone scores and saves."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This worker's part of a batch; empty if the batch is smaller than the group."""
        return slice(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def mean(self, value: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(value := value.detach() / self.size)
        return value

    def average_gradients(self, network: torch.nn.Module) -> None:
        if self.size == 1:
            return
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        joined = self.mean(torch.cat([gradient.flatten() for gradient in gradients]))
        for weight, gradient in zip(weights, joined.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = gradient.view_as(weight)

    def gather(self, own: torch.Tensor, count: int) -> torch.Tensor:
        """All `count` rows from each worker's share. A loss on them has the right gradient once it is averaged."""
        if self.size == 1:
            return own
        rows = own.new_zeros(count, own.shape[1])
        rows[self.share(count)] = own.detach()
        distributed.all_reduce(rows)
        rows[self.share(count)] = own.detach() + self.size * (own - own.detach())
        return rows
