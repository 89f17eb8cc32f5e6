"""The two sides of a decoder whose cosines rank segments as a Gaussian likelihood does.

Let q be whitened BOLD, and c the value that a segment predicts for it. The log-likelihood is q·c − |c|²/2, apart from a
term that is the same for all segments. One more coordinate on each side makes that an inner product, and a last one
gives all segments the same length. Their cosines with the BOLD then have the order of their likelihoods.
"""

from collections.abc import Sequence

import torch
from torch import nn

from boldcast.devices import product
from boldcast.models.bands import Bands
from boldcast.models.decoders.decoder import JoinedFrames

HEADROOM = 2.0  # a new segment can be this much longer than any in training before its rank is only approximate


class BoldSide(nn.Module):
    """Maps (batch, samples + frames − 1, targets) to (batch, samples, width + 2)."""

    axes: torch.Tensor  # (targets, components)
    readout: torch.Tensor  # (frames × components, width)

    def __init__(self, targets: int, components: int, frames: int, width: int) -> None:
        super().__init__()
        self.joined = JoinedFrames(frames)
        self.register_buffer("axes", torch.zeros(targets, components))
        self.register_buffer("readout", torch.zeros(frames * components, width))

    def forward(self, stretch: torch.Tensor) -> torch.Tensor:
        whitened = self.joined(stretch @ self.axes) @ self.readout
        return nn.functional.pad(nn.functional.pad(whitened, (0, 1), value=-(whitened.shape[-1] ** 0.5)), (0, 1))


class SegmentSide(nn.Module):
    """Maps (segments, summed widths) scaled features to (segments, width + 2)."""

    weights: torch.Tensor  # (summed widths of the bands, width)
    length: torch.Tensor

    def __init__(self, widths: Sequence[int], nonlinear: bool, width: int) -> None:
        super().__init__()
        self.bands = Bands(widths, nonlinear)
        self.register_buffer("weights", torch.zeros(sum(self.bands.widths), width))
        self.register_buffer("length", torch.ones(()))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        terms = self._terms(self.bands(values)) / self.length
        rest = (1 - terms.square().sum(1, keepdim=True)).clamp(min=0).sqrt()
        return torch.cat([terms, rest], dim=1) * values.any(1, keepdim=True)

    def set_weights(self, weights: torch.Tensor, bands: torch.Tensor) -> None:
        """Take the weights, and choose a length that suits the training segments' (segments, columns) `bands`."""
        self.weights[:, : weights.shape[1]] = weights
        self.length.copy_(HEADROOM * self._terms(bands).norm(dim=1).max().clamp(min=1e-6))

    def _terms(self, bands: torch.Tensor) -> torch.Tensor:
        predicted = product(bands, self.weights)
        return torch.cat([predicted, predicted.square().sum(1, keepdim=True) / (2 * predicted.shape[1] ** 0.5)], dim=1)
