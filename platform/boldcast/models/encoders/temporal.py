"""After MedARC: project each feature, filter each channel over time, average the features, and apply linear heads."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn

from boldcast.models.data import DataSize, Shape
from boldcast.models.encoders.encoder import Context, SubjectHeads
from boldcast.models.encoders.neural import NeuralEncoder
from boldcast.models.model import Dimensions
from boldcast.models.training import Averaging, WeightDecay
from boldcast.study.haemodynamics import RESPONSE_PEAK, haemodynamic_response

OWN_PACE = 0.25


class Temporal(NeuralEncoder):
    """A linear encoder of low rank, whose filters over time start as haemodynamic responses."""

    width: PositiveInt | None = Field(None, description="The number of channels that each feature is projected to.")
    kernel: int | None = Field(None, ge=1, le=1001, description="The length of each channel's filter, in rows.")
    ahead: int | None = Field(
        None, ge=0, le=1000, description="How many of the filter's rows lie after the predicted row."
    )
    window: PositiveInt | None = Field(None, description="The number of rows in one training example.")
    peak: PositiveFloat | None = Field(
        None, description="The lag, in rows, around which the filters peak before training. The default amounts to 5 s."
    )
    filter_sharing: float = Field(
        3.0,
        ge=0,
        description="How strongly the filters are pulled towards one shared haemodynamic response. This multiple of "
        "their mean gradient is added to the gradient of each.",
    )
    weight_decay: WeightDecay = 0.1
    averaging: Averaging = 0.3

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
    """The network of `Temporal`, with the shapes that `EncoderModel.network` states."""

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
        # All channels pass through one haemodynamic response, so the filters are pulled towards a shared one.
        self.filters.register_hook(lambda gradient: gradient + options.filter_sharing * gradient.mean(0))
        self.heads = SubjectHeads(options.width, shape, OWN_PACE)
        for weight in self.heads.shared.parameters():
            nn.init.zeros_(weight)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        parts = zip(self.projections, stretch.split(self.widths, dim=-1), strict=True)
        channels = torch.cat([project(part) for project, part in parts], dim=-1).mT
        filtered = nn.functional.conv1d(channels, self.filters[:, None], groups=len(self.filters)).mT
        return self.heads(filtered.unflatten(-1, (len(self.widths), -1)).mean(-2), subject)
