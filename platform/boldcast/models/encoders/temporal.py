"""After MedARC: project each feature, filter each channel over time, average the features, and apply linear heads."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from boldcast.models.data import Shape
from boldcast.models.encoders.encoder import Context, SubjectHeads
from boldcast.models.encoders.neural import NeuralEncoder
from boldcast.models.model import DataSize, Dimensions
from boldcast.study.haemodynamics import RESPONSE_PEAK, haemodynamic_response

OWN_PACE = 0.25


class Temporal(NeuralEncoder):
    width: PositiveInt | None = None
    kernel: int | None = Field(None, ge=1, le=1001)  # rows
    ahead: int | None = Field(None, ge=0, le=1000)  # how many of those lie in the future
    window: PositiveInt | None = None  # rows in one training example
    peak: PositiveFloat | None = None  # the lag, in rows, around which the filters start out
    filter_sharing: float = Field(3.0, ge=0)  # how much each filter follows the mean gradient of all, beside its own
    weight_decay: float = Field(0.1, ge=0)
    averaging: float = Field(0.3, ge=0, le=100)

    def sized(self, size: DataSize) -> Self:
        kernel = self.kernel or (45 if size.is_large else round((16 if size.is_small else 24) / size.spacing) + 1)
        if size.is_large:
            sized = self.with_defaults(width=192, ahead=kernel // 2, window=64, learning_rate=3e-4)
        else:
            width, rate = (64, 3e-3) if size.is_small else (128, 1e-3)
            sized = self.with_defaults(
                width=width, ahead=1, window=16, learning_rate=rate, pca=size.components, bagging=True
            )
        return NeuralEncoder.sized(sized, size).with_defaults(kernel=kernel, peak=RESPONSE_PEAK / size.spacing)

    def stretch(self) -> int:
        assert self.window
        return self.window

    def context(self) -> Context:
        assert self.kernel and self.ahead is not None
        after = min(self.ahead, self.kernel - 1)
        return Context(self.kernel - 1 - after, after)

    def reach(self, spacing: float) -> float:
        return (max(self.context()) + 1) * spacing

    def weight_count(self, dimensions: Dimensions) -> float:
        assert self.width and self.kernel
        return self.width * (dimensions.inputs + self.kernel + dimensions.targets * dimensions.heads)

    def network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        return TemporalNetwork(self, list(widths.values()), shape)


class TemporalNetwork(nn.Module):
    def __init__(self, options: Temporal, widths: list[int], shape: Shape) -> None:
        super().__init__()
        assert options.width and options.peak
        self.widths = widths
        self.projections = nn.ModuleList(nn.Linear(width, options.width, bias=False) for width in widths)
        # Filters start as haemodynamic responses of varied speed, and the head at zero, so that early stopping
        # shrinks a small study towards what is already known.
        before, after = options.context()
        peaks = options.peak * np.linspace(0.6, 1.4, options.width)[:, None]
        responses = haemodynamic_response(np.arange(before, -after - 1, -1).clip(0.01) * RESPONSE_PEAK / peaks)
        filters = np.tile(responses / np.linalg.norm(responses, axis=1, keepdims=True), (len(widths), 1))
        self.filters = nn.Parameter(torch.tensor(filters).float())
        # All channels pass through one haemodynamic response, so each filter also learns from the others' errors.
        self.filters.register_hook(lambda gradient: gradient + options.filter_sharing * gradient.mean(0))
        self.heads = SubjectHeads(options.width, shape, OWN_PACE)
        for weight in self.heads.shared.parameters():
            nn.init.zeros_(weight)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        parts = zip(self.projections, stretch.split(self.widths, dim=-1), strict=True)
        channels = torch.cat([project(part) for project, part in parts], dim=-1).mT
        filtered = nn.functional.conv1d(channels, self.filters[:, None], groups=len(self.filters)).mT
        return self.heads(filtered.unflatten(-1, (len(self.widths), -1)).mean(-2), subject)
