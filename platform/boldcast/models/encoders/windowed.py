"""The base class and layers of the networks that predict each row from a window of lags."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveInt
from torch import nn

from boldcast.models.data import DataSize, Shape
from boldcast.models.encoders.encoder import Context, Lags, SubjectHeads
from boldcast.models.encoders.neural import NeuralEncoder
from boldcast.models.model import Dimensions

WindowLags = Annotated[Lags, Field(description="Lag k gives each row of BOLD the features of k rows earlier.")]


class WindowedEncoder(NeuralEncoder):
    """An encoder that predicts each row from its own window of lags. A subclass implements `body`."""

    lags: WindowLags = Field([1, 2, 3, 4, 5])
    hidden: PositiveInt | None = Field(
        None, description="The width of the dense layers, or of the first if they narrow."
    )
    dropout: float = Field(0.3, ge=0, lt=1, description="The dropout rate after each dense layer.")

    def body(self, widths: Mapping[str, int]) -> tuple[nn.Module, int]:
        """Return a module from (rows, lags, summed widths), oldest lag first, to (rows, width), and that width."""
        raise NotImplementedError

    def sized(self, size: DataSize) -> Self:
        sized = super().sized(size).with_defaults(hidden=256 if size.is_small else 1024)
        return sized.with_defaults(pca=size.components) if size.is_small else sized

    def context(self) -> Context:
        return Context.of(self.lags)

    def weight_count(self, dimensions: Dimensions) -> float:
        assert self.hidden
        return self.hidden * (len(self.lags) * dimensions.inputs + self.hidden + dimensions.targets * dimensions.heads)

    def network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        return WindowedNetwork(self.lags, *self.body(widths), shape)

    def dense(self, *widths: int) -> list[nn.Module]:
        """Return ReLU layers with dropout, which lead from the first width through the others."""
        return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(), nn.Dropout(self.dropout))]


class WindowedNetwork(nn.Module):
    """Applies a body and the subjects' heads to each row's window, with the shapes of `EncoderModel.network`."""

    def __init__(self, lags: list[int], body: nn.Module, width: int, shape: Shape) -> None:
        super().__init__()
        self.lags, self.body, self.heads = lags, body, SubjectHeads(width, shape)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        windows = Context.of(self.lags).lagged(stretch, self.lags[::-1])
        return self.heads(self.body(windows.flatten(0, 1)).unflatten(0, windows.shape[:2]), subject)


class EachFeature(nn.ModuleList):
    """Passes each feature's (rows, lags, width) through a module of its own, and joins the flattened results."""

    def __init__(self, widths: Mapping[str, int], modules: list[nn.Module]) -> None:
        super().__init__(modules)
        self.widths = list(widths.values())

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        parts = zip(self, windows.split(self.widths, dim=-1), strict=True)
        return torch.cat([module(part).flatten(1) for module, part in parts], dim=1)


class SelfAttention(nn.Module):
    """Multi-head attention over the lags of (rows, lags, width), with a residual sum and layer norm."""

    def __init__(self, width: int, heads: int, key_size: int, dropout: float = 0.0, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.heads = heads
        self.inward = nn.Linear(width, 3 * heads * key_size)
        self.outward = nn.Sequential(nn.Linear(heads * key_size, width), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(width, epsilon)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        query, key, value = self.inward(windows).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.norm(windows + self.outward(attended.transpose(1, 2).flatten(2)))
