"""A network that passes bands of features through filters over time, and then through linear heads."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import conv1d

from boldcast.models.bands import Bands
from boldcast.models.data import Shape
from boldcast.models.encoders.encoder import SubjectHeads

FILTERS = 6  # for each band


def filtered(values: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """Pass (before + rows + after, width) through (filters, taps), and return (rows, width × filters)."""
    return conv1d(values.T[:, None], filters[:, None]).flatten(0, 1).T


class FilterBank(nn.Module):
    """The network of `AdaptiveRidge`, with the shapes that `EncoderModel.network` states."""

    filters: torch.Tensor  # (bands, FILTERS, taps), with the longest lag first
    columns: torch.Tensor  # those of the filtered bands that the heads read
    centre: torch.Tensor  # their training means

    def __init__(self, widths: Sequence[int], nonlinear: bool, taps: int, columns: int, shape: Shape) -> None:
        super().__init__()
        self.bands = bands = Bands(widths, nonlinear)
        self.register_buffer("filters", torch.zeros(len(bands.widths), FILTERS, taps))
        self.register_buffer("columns", torch.arange(min(columns, FILTERS * sum(bands.widths))))
        self.register_buffer("centre", torch.zeros(len(self.columns)))
        self.heads = SubjectHeads(len(self.columns), shape)

    def all_columns(self, stretch: torch.Tensor) -> torch.Tensor:
        """Return every filter's output for every column of every band, from (before + rows + after, summed widths)."""
        bands = self.bands(stretch).split(self.bands.widths, dim=1)
        return torch.cat([filtered(band, own).T for band, own in zip(bands, self.filters, strict=True)]).T

    def design(self, stretch: torch.Tensor) -> torch.Tensor:
        """Return the (rows, columns) that the heads read."""
        return self.all_columns(stretch).T[self.columns].T - self.centre

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        return self.heads(torch.stack([self.design(each) for each in stretch]), subject)
