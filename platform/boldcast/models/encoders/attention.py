"""The movie paper's model: self-attention over each feature's lags, a gate across features, and an MLP."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import Field, PositiveInt
from torch import nn

from boldcast.models.encoders.windowed import EachFeature, SelfAttention, WindowedEncoder, WindowLags
from boldcast.models.model import DataSize

GATE_BOTTLENECK = 16


class Attention(WindowedEncoder):
    """An encoder that attends over each feature's lags, gates the joined results, and applies dense layers."""

    lags: WindowLags = Field(list(range(1, 11)))
    width: PositiveInt | None = Field(None, description="The width of each feature inside its attention block.")
    heads: PositiveInt = Field(4, description="The number of attention heads in each feature's block.")

    def sized(self, size: DataSize) -> Self:
        return super().sized(size).with_defaults(width=16 if size.is_small else 128)

    def body(self, widths: Mapping[str, int]) -> tuple[nn.Module, int]:
        assert self.width and self.hidden
        key_size, joined = max(1, self.width // self.heads), len(widths) * len(self.lags) * self.width
        blocks: list[nn.Module] = [
            nn.Sequential(nn.Linear(width, self.width), SelfAttention(self.width, self.heads, key_size))
            for width in widths.values()
        ]
        return nn.Sequential(
            EachFeature(widths, blocks), Gate(joined), *self.dense(joined, self.hidden, self.hidden)
        ), self.hidden


class Gate(nn.Sequential):
    """Squeeze and excitation: scales each value of (rows, width) by a learnt gate between 0 and 1."""

    def __init__(self, width: int) -> None:
        squeezed = max(1, width // GATE_BOTTLENECK)
        super().__init__(nn.Linear(width, squeezed), nn.ReLU(), nn.Linear(squeezed, width), nn.Sigmoid())

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values * super().forward(values)
