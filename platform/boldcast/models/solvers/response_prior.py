"""Learning from the training rows when and how strongly BOLD responds to each band of features.

The weights of one column of band b over its time basis have the prior N(0, Kᵦ / α), with a penalty α for each output.
Each Kᵦ = LᵦLᵦᵀ is chosen to raise the marginal likelihood, which is also called the evidence.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from boldcast.devices import product
from boldcast.models.solvers.design import Design
from boldcast.study.haemodynamics import RESPONSE_PEAK, haemodynamic_response

EARLIEST, LATEST = -8.0, 20.0  # seconds after a stimulus, between which a response can have any shape
FINEST = 1.4  # seconds between the knots of the time basis, if rows are closer than that
PEAKS = np.arange(-4.0, 14.5, 1.0)  # the delays that are tried, in seconds
PEAK_SPREAD = 4.0  # of the prior over those, around the usual delay
SHIFTS = np.linspace(-3, 3, 13)  # of a column's response from that delay, in seconds
SHIFT_SPREAD = 1.0
OTHER_SHAPES, DRIFT = 0.003, 0.05  # their first variances, as shares of that of a haemodynamic response
UPDATES = 6
DAMPING = 15.0  # in well-determined weights; a shape with fewer than this stays near the first guess
PENALTIES = np.logspace(-3, 6, 37)


class TimeBasis(NamedTuple):
    """Tents that can make up any response between `EARLIEST` and `LATEST`, and two long means for slow drift."""

    filters: np.ndarray  # (functions, taps), with the longest lag first
    knots: np.ndarray  # the seconds at which the tents peak; they come first

    @staticmethod
    def of(before: int, after: int, spacing: float) -> TimeBasis:
        """Return the basis over the lags from `before` down to −`after`, for rows that are `spacing` seconds apart."""
        lags, step = np.arange(before, -after - 1, -1), max(1, round(FINEST / spacing))
        knots = lags[(lags % step == 0) & (lags * spacing >= EARLIEST) & (lags * spacing <= max(LATEST, spacing))]
        tents = (1 - np.abs(lags - knots[:, None]) / step).clip(0) / step
        means = [(inside := np.abs(lags) <= reach) / inside.sum() for reach in (before // 2, before)]
        return TimeBasis(np.vstack([tents, *means]), knots * spacing)

    def responses(self, peak: float) -> np.ndarray:
        """Return a (functions, 3) factor of the covariance of haemodynamic responses that peak near this delay."""
        shapes = haemodynamic_response(self.knots[:, None] - peak - SHIFTS + RESPONSE_PEAK)
        shapes = np.pad(shapes * np.exp(-((SHIFTS / SHIFT_SPREAD) ** 2) / 4), [(0, 2), (0, 0)])
        vectors, values, _ = np.linalg.svd(shapes, full_matrices=False)
        return (vectors * values / max(values[0], 1e-30))[:, :3]


class Posterior(NamedTuple):
    """A regression under one prior, in the coordinates in which that prior is white."""

    evidence: float  # the log of the likelihood, against that of noise alone
    weights: torch.Tensor  # (columns, outputs)
    precisions: torch.Tensor  # (outputs,): the inverse of each output's prior variance
    determined: torch.Tensor  # (columns, columns): a factor of I − posterior covariance, summed over the outputs


class ResponsePrior:
    """Learns each band's Lᵦ from a design whose columns are ordered by band, by column and by function."""

    def __init__(
        self, basis: TimeBasis, gram: torch.Tensor, design: Design, outputs: torch.Tensor, widths: Sequence[int]
    ) -> None:
        """The design and the (rows, outputs) are centred, with white noise. `widths` counts each band's columns."""
        self.basis, self.gram, self.cross, self.widths = basis, gram, design.cross(outputs).T, list(widths)
        self.squares, self.rows = outputs.square().sum(0).clamp(min=1e-20), len(outputs)

    @cached_property
    def _guesses(self) -> tuple[list[torch.Tensor], np.ndarray]:
        """A factor for haemodynamic responses at each of `PEAKS`, and the evidence for each."""
        factors = [self.gram.new_tensor(self.basis.responses(peak)) for peak in PEAKS]
        return factors, np.array([self.posterior([factor] * len(self.widths)).evidence for factor in factors])

    @property
    def strength(self) -> float:
        """The evidence for a response at the best delay, for each output."""
        return self._guesses[1].max() / len(self.squares)

    def learn(self) -> list[torch.Tensor]:
        """Return each band's (functions, functions) factor.

        The first guess is a haemodynamic response, whose delay is averaged over `PEAKS` by their probability. MacKay's
        fixed-point updates then adapt each band's shapes and amplitude.
        """
        guesses, evidence = self._guesses
        logits = evidence - ((PEAKS - RESPONSE_PEAK) / PEAK_SPREAD) ** 2 / 2
        chances = torch.softmax(torch.from_numpy(logits), dim=0).tolist()
        covariance = sum(chance * guess @ guess.T for chance, guess in zip(chances, guesses, strict=True))
        others = torch.ones_like(guesses[0][:, 0]) * OTHER_SHAPES
        others[-2:] = DRIFT
        factors = [_power(covariance + others.diag(), 0.5)] * len(self.widths)
        for _ in range(UPDATES):
            factors = self._updated(factors, self.posterior(factors))
        return factors

    def weights(self, factors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the most probable (columns, outputs) weights under these factors."""
        return self._transformed([factor.T for factor in factors], self.posterior(factors).weights)

    def posterior(self, factors: Sequence[torch.Tensor]) -> Posterior:
        """Solve the regression under these factors, with the penalty and noise that give each output most evidence."""
        values, vectors = torch.linalg.eigh(self._transformed(factors, self._transformed(factors, self.gram).T))
        values, projected = values.clamp(min=0), product(vectors.T, self._transformed(factors, self.cross))
        alphas = values.new_tensor(PENALTIES)[:, None] * values[-1].clamp(min=1e-30) / 100
        gains = 1 / (values + alphas)
        left = (self.squares - gains @ projected.square()).maximum(1e-5 * self.squares)
        costs = self.rows * (left / self.squares).log() + (values / alphas).log1p().sum(1, keepdim=True)
        lowest, best = costs.min(0)
        return Posterior(
            -float(lowest.sum()) / 2,
            product(vectors, projected * gains[best].T),
            alphas[best, 0] * self.rows / left.gather(0, best[None])[0],
            vectors * (values * gains[best].sum(0)).sqrt(),
        )

    def _updated(self, factors: Sequence[torch.Tensor], posterior: Posterior) -> list[torch.Tensor]:
        """At the evidence's maximum, a band's squared weights equal the number of them that the data determine."""
        functions = factors[0].shape[1]
        damping, sizes = DAMPING * torch.eye(functions).to(self.gram), [width * functions for width in self.widths]

        def moments(values: torch.Tensor) -> list[torch.Tensor]:
            bands = [band.unflatten(0, (-1, functions)) for band in values.split(sizes)]
            return [torch.einsum("cfo,cgo->fg", band, band) + damping for band in bands]

        found, determined = moments(posterior.weights * posterior.precisions.sqrt()), moments(posterior.determined)
        return [
            factor @ _power(expected, -0.5) @ _power(squares, 0.5)
            for factor, squares, expected in zip(factors, found, determined, strict=True)
        ]

    def _transformed(self, factors: Sequence[torch.Tensor], values: torch.Tensor) -> torch.Tensor:
        """Multiply each column's part of (columns × functions, any) by the transpose of its band's factor."""
        bands = values.unflatten(0, (sum(self.widths), -1)).split(self.widths)
        return torch.cat([(factor.T @ band).flatten(0, 1) for factor, band in zip(factors, bands, strict=True)])


def _power(matrix: torch.Tensor, exponent: float) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(matrix.double())
    return (vectors * values.clamp(min=0) ** exponent @ vectors.T).to(matrix)
