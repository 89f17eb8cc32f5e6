"""A Gaussian model of windows of BOLD given a segment's features, in the dimensions that tell segments apart."""

from typing import NamedTuple

import torch

from boldcast.devices import product

FEATURE_PENALTY = 0.1  # of the columns' mean variance
LOADING = 0.1  # for an average component in the best frame, as a share of the mean variance
MOST_LOADING = 1e4  # times that
LEAST_NOISE = 0.05
FRAME_POWER = 4  # how steeply the loading grows as a frame has less signal
SIGNAL_FLOOR = 2.0  # over the root of the number of segments; a dimension with this much signal counts half


class Moments(NamedTuple):
    """The mean products of centred features X, as (samples, columns), and windows Y, as (samples, values)."""

    features: torch.Tensor  # XᵀX
    cross: torch.Tensor  # XᵀY, where Y may have been denoised
    windows: torch.Tensor  # YᵀY
    segments: int  # how many of the samples are distinct


def discriminant(moments: Moments, frames: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return A, as (values, dimensions), and B, as (columns, dimensions), so that yA ~ N(xB, I).

    A ridge regression gives the windows' mean, and its residuals give their covariance. To that covariance's diagonal
    is added a loading, which is larger where there is less signal, since an error in the mean would be amplified
    there. At most `width` dimensions are kept.
    """
    features, cross, windows = (each.double() for each in moments[:3])
    penalty = FEATURE_PENALTY * features.diag().mean().clamp(min=1e-30)
    means = torch.cholesky_solve(
        cross, torch.linalg.cholesky(features + (penalty * torch.ones_like(features[0])).diag())
    )
    signal = product(means.T.float(), product(moments.features, means.float())).double()
    noise = windows - signal + _loading(signal.diag(), windows.diag().mean(), frames).diag()
    values, vectors = torch.linalg.eigh(noise.float())
    floor = LEAST_NOISE * windows.diag().mean().clamp(min=1e-30)  # the encoder can predict more than there is
    whitening = vectors * values.clamp(min=float(floor)) ** -0.5
    strengths, axes = torch.linalg.eigh(product(product(whitening.T, signal.float()), whitening))
    strengths, readout = strengths.flip(0)[:width].clamp(min=0), product(whitening, axes.flip(1)[:, :width])
    trust = strengths / (strengths + SIGNAL_FLOOR / moments.segments**0.5)
    return readout, product(means.float(), readout) * trust


def _loading(signal: torch.Tensor, variance: torch.Tensor, frames: int) -> torch.Tensor:
    signal = signal.unflatten(0, (frames, -1)) + 1e-30
    by_frame, by_component = signal.sum(1, keepdim=True), signal.sum(0)
    factor = (by_frame.max() / by_frame) ** FRAME_POWER * (by_component.mean() / by_component)
    return LOADING * variance * factor.clamp(max=MOST_LOADING).flatten()
