"""The conversation paper's model: an attention block for each feature, joined late by three dense layers."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, PositiveInt
from torch import nn

from boldcast.models.data import DataSize
from boldcast.models.encoders.windowed import EachFeature, SelfAttention, WindowedEncoder
from boldcast.models.model import of_feature

Rate = Annotated[float, Field(ge=0, lt=1)]
DEFAULT_HEADS, DEFAULT_ATTENTION_DROPOUT = 4, 0.1
NARROWEST = 8  # layer norm erases most of a narrower feature, so that is widened first


class Fusion(WindowedEncoder):
    """An encoder that attends over each feature's lags, and joins the features in three narrowing dense layers."""

    heads: PositiveInt | dict[str, PositiveInt] = Field(
        DEFAULT_HEADS, description="The number of attention heads, for all features or for each by name."
    )
    attention_dropout: Rate | dict[str, Rate] = Field(
        DEFAULT_ATTENTION_DROPOUT, description="The dropout rate after attention, for all features or for each by name."
    )
    key_size: PositiveInt = Field(64, description="The width of each attention head's queries, keys and values.")
    dropout: float = Field(
        0.6, ge=0, lt=1, description="The dropout rate after the first dense layer. The second has two thirds of it."
    )

    per_feature = ("pca", "heads", "attention_dropout")

    def sized(self, size: DataSize) -> Self:
        return WindowedEncoder.sized(self.with_defaults(hidden=512), size)

    def body(self, widths: Mapping[str, int]) -> tuple[nn.Module, int]:
        assert self.hidden
        blocks: list[nn.Module] = []
        for name, width in widths.items():
            heads = of_feature(self.heads, name, DEFAULT_HEADS)
            dropout = of_feature(self.attention_dropout, name, DEFAULT_ATTENTION_DROPOUT)
            block = SelfAttention(max(width, NARROWEST), heads, self.key_size, dropout, epsilon=1e-6)
            blocks.append(block if width >= NARROWEST else nn.Sequential(nn.Linear(width, NARROWEST), block))
        joined = len(self.lags) * sum(max(width, NARROWEST) for width in widths.values())
        first, second, third = (max(1, self.hidden // divisor) for divisor in (1, 2, 8))
        layers = [*self.dense(joined, first), nn.Linear(first, second), nn.ReLU(), nn.Dropout(2 / 3 * self.dropout)]
        return nn.Sequential(EachFeature(widths, blocks), *layers, nn.Linear(second, third), nn.ReLU()), third
