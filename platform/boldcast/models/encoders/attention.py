"""The movie paper's model: self-attention over each feature's lags, a gate across features, and an MLP."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import Field, PositiveInt
from torch import nn

from boldcast.models.data import Shape
from boldcast.models.encoders.encoder import Context, Lags, SubjectHeads
from boldcast.models.encoders.neural import NeuralEncoder
from boldcast.models.model import Amount

SMALL_STUDY_ROWS = 20_000
GATE_BOTTLENECK = 16


class Attention(NeuralEncoder):
    lags: Lags = list(range(1, 11))  # noqa: RUF012
    width: PositiveInt | None = None  # of each feature inside its attention block; rounded up to a multiple of heads
    heads: PositiveInt = 4
    hidden: PositiveInt | None = None
    dropout: float = Field(0.3, ge=0, lt=1)

    def sized(self, amount: Amount) -> Self:
        if amount.rows < SMALL_STUDY_ROWS:
            return super().sized(amount).with_defaults(width=16, hidden=256, pca=32)
        return super().sized(amount).with_defaults(width=128, hidden=1024)

    def context(self) -> Context:
        return Context.of(self.lags)

    def network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        return AttentionNetwork(self, list(widths.values()), shape)


class AttentionNetwork(nn.Module):
    def __init__(self, options: Attention, widths: list[int], shape: Shape) -> None:
        super().__init__()
        assert options.width and options.hidden
        width, hidden = -(-options.width // options.heads) * options.heads, options.hidden
        joined = len(widths) * len(options.lags) * width
        self.lags, self.context, self.widths = options.lags, options.context(), widths
        self.projections = nn.ModuleList(nn.Linear(size, width) for size in widths)
        self.attentions = nn.ModuleList(nn.MultiheadAttention(width, options.heads, batch_first=True) for _ in widths)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in widths)
        squeezed = max(1, joined // GATE_BOTTLENECK)
        self.gate = nn.Sequential(nn.Linear(joined, squeezed), nn.ReLU(), nn.Linear(squeezed, joined), nn.Sigmoid())
        self.mlp = nn.Sequential(
            *(nn.Linear(joined, hidden), nn.ReLU(), nn.Dropout(options.dropout)),
            *(nn.Linear(hidden, hidden), nn.ReLU(), nn.Dropout(options.dropout)),
        )
        self.heads = SubjectHeads(hidden, shape)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        attended = []
        blocks = zip(stretch.split(self.widths, dim=-1), self.projections, self.attentions, self.norms, strict=True)
        for feature, project, attend, normalise in blocks:
            windows = self.context.lagged(project(feature), self.lags).flatten(0, 1)  # (batch × rows, lags, width)
            attended.append(normalise(windows + attend(windows, windows, windows, need_weights=False)[0]).flatten(1))
        joined = torch.cat(attended, dim=1).unflatten(0, (len(stretch), -1))
        return self.heads(self.mlp(joined * self.gate(joined)), subject)
