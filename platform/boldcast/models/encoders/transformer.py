"""After TRIBE: project each feature, join them, add positions, and run a transformer over windows of rows."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import nn

from boldcast.models.data import DataSize, Shape
from boldcast.models.encoders.encoder import Context, SubjectHeads
from boldcast.models.encoders.neural import ModalityDropout, NeuralEncoder
from boldcast.models.model import Dimensions
from boldcast.study.haemodynamics import RESPONSE_PEAK

HEAD_SIZE = 32


class Transformer(NeuralEncoder):
    """An encoder that attends over windows of consecutive rows."""

    width: PositiveInt | None = Field(
        None, description="The width of the transformer, which is rounded up to a multiple of 32."
    )
    layers: PositiveInt | None = Field(None, description="The number of transformer layers.")
    window: int | None = Field(None, ge=2, le=2000, description="The number of rows that attend to each other.")
    lag: NonNegativeInt | None = Field(
        None, description="Each position is given the features of this many rows earlier. The default is about 5 s."
    )
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate within the transformer layers.")
    modality_dropout: ModalityDropout = 0.3

    def sized(self, size: DataSize) -> Self:
        if size.is_small:
            sized = self.with_defaults(width=64, layers=2, window=16, pca=size.components, learning_rate=2e-3)
        elif not size.is_large:
            sized = self.with_defaults(width=256, layers=4, window=50, learning_rate=5e-4)
        else:
            sized = self.with_defaults(width=768, layers=8, window=100, learning_rate=1e-4, batch=1600)
        return NeuralEncoder.sized(sized, size).with_defaults(lag=round(RESPONSE_PEAK / size.spacing))

    def stretch(self) -> int:
        assert self.window
        return self.window

    @property
    def is_local(self) -> bool:
        return False  # a row depends on where the windows fall

    def context(self) -> Context:
        return Context(self.lag or 0, 0)

    def reach(self, spacing: float) -> float:
        return super().reach(spacing) + self.stretch() // 2 * spacing

    def weight_count(self, dimensions: Dimensions) -> float:
        assert self.width and self.layers
        return self.width * (dimensions.inputs + 12 * self.width * self.layers + dimensions.targets * dimensions.heads)

    def network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        return TransformerNetwork(self, list(widths.values()), shape)


class TransformerNetwork(nn.Module):
    """The network of `Transformer`, with the shapes that `EncoderModel.network` states."""

    def __init__(self, options: Transformer, widths: list[int], shape: Shape) -> None:
        super().__init__()
        assert options.width and options.layers
        heads = -(-max(options.width, len(widths)) // HEAD_SIZE)
        width = heads * HEAD_SIZE
        self.widths, self.window, self.lag = widths, options.stretch(), options.context().before
        shares = [len(share) for share in torch.arange(width).tensor_split(len(widths))]
        self.projections = nn.ModuleList(nn.Linear(*sizes) for sizes in zip(widths, shares, strict=True))
        # Sinusoids start the positions off with a sense of distance, which little data would not teach.
        angles = torch.arange(self.window)[:, None] * torch.logspace(0, -2, width // 2)
        self.positions = nn.Parameter(torch.cat([angles.sin(), angles.cos()], dim=1) / 2)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, heads, 4 * width, options.dropout, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(options.layers)
            ),
            nn.LayerNorm(width),
        )
        self.heads = SubjectHeads(width, shape)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        rows = stretch.shape[1] - self.lag
        stretch = nn.functional.pad(stretch[:, :rows], (0, 0, 0, max(0, self.window - rows)))
        parts = zip(self.projections, stretch.split(self.widths, dim=-1), strict=True)
        projected = torch.cat([project(part) for project, part in parts], dim=-1)
        # A longer run is covered by half-overlapping windows, and each row is read from the one it is most central in.
        last = projected.shape[1] - self.window
        firsts = torch.tensor([*range(0, last, self.window // 2), last], device=stretch.device)
        windows = projected[:, firsts[:, None] + torch.arange(self.window, device=stretch.device)]
        hidden = self.layers((windows + self.positions).flatten(0, 1)).unflatten(0, windows.shape[:2])
        row = torch.arange(rows, device=stretch.device)
        nearest = (row[:, None] - firsts - (self.window - 1) / 2).abs().argmin(dim=1)
        return self.heads(hidden[:, nearest, row - firsts[nearest]], subject)
