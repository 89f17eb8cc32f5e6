"""Fixed nonlinear functions of features, with which a linear model can follow what is not linear in them."""

from collections.abc import Sequence

import torch
from torch import nn

from boldcast.devices import product
from boldcast.models.scaling import column_moments

UNITS, UNIT_SIZE = 128, 0.5  # their number, and their joint standard deviation against a feature's
UNIT_INPUTS = 64  # the leading columns of each feature that the nonlinear units read


class Bands(nn.Module):
    """Turns features into bands: each as it is, each at unit length, and all of them through fixed random units.

    A row in which every feature is at its mean, as beyond a run's borders, is zero in every band.
    """

    directions: torch.Tensor
    thresholds: torch.Tensor
    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, widths: Sequence[int], nonlinear: bool) -> None:
        super().__init__()
        self.feature_widths, self.nonlinear = list(widths), nonlinear
        self.widths = [*widths, *widths, UNITS] if nonlinear else list(widths)
        random, read = torch.Generator().manual_seed(0), [min(width, UNIT_INPUTS) for width in widths]
        directions = [torch.randn(count, UNITS, generator=random) / (count * len(widths)) ** 0.5 for count in read]
        self.register_buffer("directions", torch.cat(directions))
        self.register_buffer("thresholds", 0.7 * torch.randn(UNITS, generator=random))
        self.register_buffer("mean", torch.zeros(sum(self.widths)))
        self.register_buffer("scale", torch.ones(sum(self.widths)))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Return (rows, summed widths of the bands) from (rows, summed widths of the features)."""
        bands = values
        if self.nonlinear:
            features = values.split(self.feature_widths, dim=1)
            directions = [nn.functional.normalize(feature, dim=1) for feature in features]
            leading = torch.cat([feature[:, :UNIT_INPUTS] for feature in features], dim=1)
            bands = torch.cat([values, *directions, (product(leading, self.directions) + self.thresholds).abs()], dim=1)
        return (bands - self.mean).mul_(self.scale).mul_(values.any(1, keepdim=True))

    def fit(self, values: torch.Tensor) -> None:
        """Centre the columns on these training rows, and give each feature's bands a total variance of one."""
        self.mean[:], spread = column_moments(self(values[values.any(1)]))
        totals = [part.norm().expand(len(part)) for part in spread.split(self.widths)]
        self.scale[:] = torch.where((total := torch.cat(totals)) > 1e-6, 1 / total, 0)
        if self.nonlinear:
            self.scale[-UNITS:] *= UNIT_SIZE
