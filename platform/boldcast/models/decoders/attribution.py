"""Integrated gradients of the retrieval loss, from zero to the BOLD that was measured."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

STEPS = 50


def retrieval_losses(
    network: nn.Module, windows: torch.Tensor, pool: torch.Tensor, true: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Return each window's cross-entropy among the candidates, as (samples,).

    `windows` is (samples, frames, targets), `pool` holds (candidates, width) unit vectors, and `true` holds the
    (samples,) indices into the pool.
    """
    return cross_entropy(normalize(network(windows)[:, 0], dim=1) @ pool.T / temperature, true, reduction="none")


@torch.enable_grad()
def integrated_gradients(
    network: nn.Module, windows: torch.Tensor, pool: torch.Tensor, true: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Return how much each value of `windows` lowers `retrieval_losses`, as (samples, frames, targets)."""
    total = torch.zeros_like(windows)
    for step in range(STEPS):
        scaled = (windows * (step + 0.5) / STEPS).requires_grad_()
        total -= torch.autograd.grad(retrieval_losses(network, scaled, pool, true, temperature).sum(), scaled)[0]
    return total * windows / STEPS
