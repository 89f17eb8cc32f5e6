"""Scaling and PCA of features, fitted on training rows and kept inside the model."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import nn

from boldcast.devices import product
from boldcast.errors import InputError
from boldcast.models.data import Features, Samples, TrainingData
from boldcast.models.model import of_feature

EXACT_PCA_UP_TO = 2048  # wider features get a randomised decomposition


def column_moments(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (columns,) means and standard deviations of (rows, columns), ignoring NaN, with no whole copy."""
    means, spreads = [], []
    for block in values.split(256, dim=1):
        means.append(block.nanmean(0).nan_to_num())
        spreads.append((block - means[-1]).square().nanmean(0).sqrt().nan_to_num())
    return torch.cat(means), torch.cat(spreads)


class Reduction(nn.Module):
    """Z-scores one feature, and optionally keeps its leading components, at a mean variance of one."""

    mean: torch.Tensor
    scale: torch.Tensor
    components: torch.Tensor | None

    def __init__(self, width: int, pca: int | None, absent_is_zero: bool = False, always_rotates: bool = False) -> None:
        super().__init__()
        self.absent_is_zero = absent_is_zero
        self.width = min(pca or width, width)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer(
            "components", torch.zeros(width, self.width) if self.width < width or always_rotates else None
        )

    def forward(self, values: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """Reduce (rows, width) values. A row that is not `present` counts as zeros, or else as the training mean."""
        scaled = (
            torch.where(present[:, None], values, 0 if self.absent_is_zero else self.mean) - self.mean
        ) * self.scale
        return scaled if self.components is None else product(scaled, self.components)

    def fit(self, parts: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Fit to each run's (rows, width) values, with the (rows,) number of training rows that each stands for."""

        def blocks() -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
            for values, counts in parts:
                yield values[counts > 0].to(self.mean.device), counts[counts > 0, None].to(self.mean)

        total = sum(float(counts.sum()) for _, counts in parts)
        mean = sum((values * counts).sum(0, dtype=torch.float64) for values, counts in blocks()) / total
        self.mean[:] = mean
        squares = sum(
            ((values - self.mean).square() * counts).sum(0, dtype=torch.float64) for values, counts in blocks()
        )
        spread = torch.as_tensor(squares / total).sqrt()
        self.scale[:] = torch.where(spread > 1e-6 * self.mean.abs(), 1 / spread, 0)
        if self.components is not None:
            scaled = ((values - self.mean) * self.scale * (counts / total).sqrt() for values, counts in blocks())
            variances, directions = principal_axes(scaled, len(self.mean), self.width)
            kept = variances > 1e-6 * variances[0]
            if kept.any():
                self.components[:, : kept.sum()] = directions[:, kept] / variances[kept].mean().sqrt()


def principal_axes(blocks: Iterable[torch.Tensor], width: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (count,) largest variances and their (width, count) directions, from blocks of rows."""
    covariance, pending = None, []
    for block in blocks:
        pending.append(block)
        if sum(map(len, pending)) >= width:
            rows, pending = torch.cat(pending), []
            covariance = product(rows.T, rows) + (0 if covariance is None else covariance)
    if covariance is None:  # fewer rows than columns
        rows = torch.cat(pending).double()
        variances, left = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(rows @ rows.T))
        return _padded(variances, count), _padded(nn.functional.normalize(rows.T @ left, dim=0), count)
    for rows in pending:
        covariance += product(rows.T, rows)
    if width <= max(EXACT_PCA_UP_TO, 4 * count):
        variances, directions = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(covariance.double()))
        return variances, directions
    with torch.random.fork_rng():
        torch.manual_seed(0)
        directions, variances, _ = torch.svd_lowrank(covariance, 2 * count + 20, niter=4)
    return variances[:count], directions[:, :count]


def _padded(values: torch.Tensor, count: int) -> torch.Tensor:
    return nn.functional.pad(values, (0, count - values.shape[-1]))


class Inputs(nn.ModuleList):
    """Applies each feature's `Reduction`, and joins the results side by side."""

    def __init__(
        self,
        widths: Mapping[str, int],
        pca: Mapping[str, int] | int | None,
        absent_is_zero: bool = False,
        always_rotates: bool = False,
    ) -> None:
        reductions = [
            Reduction(width, of_feature(pca, name, None), absent_is_zero, always_rotates)
            for name, width in widths.items()
        ]
        super().__init__(reductions)
        self.absent_is_zero = absent_is_zero
        self.reductions = dict(zip(widths, reductions, strict=True))
        self.widths = {name: reduction.width for name, reduction in self.reductions.items()}

    def forward(self, features: Features, present: Features) -> torch.Tensor:
        """Return (rows, summed widths) from each feature's (rows, width) values and (rows,) presence."""
        return torch.cat(
            [
                reduction(features[name].to(reduction.mean), present[name].to(reduction.mean.device))
                for name, reduction in self.reductions.items()
            ],
            dim=1,
        )

    def absent_row(self) -> torch.Tensor:
        """Return the (1, summed widths) row that stands for no features at all, as beyond a run's borders."""
        means = {name: reduction.mean[None] for name, reduction in self.reductions.items()}
        if not self.absent_is_zero:  # every prediction asks, and the mean becomes zeros
            return next(iter(means.values())).new_zeros(1, sum(self.widths.values()))
        return self(means, dict.fromkeys(means, torch.tensor([False])))

    def fit(self, data: TrainingData) -> None:
        """Fit every feature's scaling and PCA to the training rows."""
        counts: dict[Samples, np.ndarray] = {}
        for run in data.runs:
            counts[run.samples] = counts.get(run.samples, 0) + run.mask(data.partition.train).astype(int)
        for name, reduction in self.reductions.items():
            parts = [
                (samples.features[name], samples.present[name] * torch.from_numpy(n)) for samples, n in counts.items()
            ]
            if not any(n.any() for _, n in parts):
                raise InputError(f"feature '{name}' is absent from every training row; change the split or drop it")
            if self.absent_is_zero:  # absent rows hold zeros
                parts = [(samples.features[name], torch.from_numpy(n)) for samples, n in counts.items()]
            reduction.fit(parts)
