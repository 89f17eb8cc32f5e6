"""Pearson r and mean squared error per target, gathered run by run."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Agreement:
    """Centred sums of predicted and measured values. Adding two equals joining their rows."""

    rows: int
    means: np.ndarray  # (2, targets): predicted, measured
    squares: np.ndarray  # (2, targets)
    products: np.ndarray  # (targets,)

    @staticmethod
    def of(predicted: np.ndarray, measured: np.ndarray) -> "Agreement":
        both = np.stack([predicted, measured], dtype=np.float64)
        means = both.mean(axis=1)
        both -= means[:, None]
        return Agreement(len(measured), means, np.einsum("srt,srt->st", both, both), np.einsum("rt,rt->t", *both))

    def __add__(self, other: "Agreement") -> "Agreement":
        rows = self.rows + other.rows
        shift, weight = other.means - self.means, self.rows * other.rows / rows
        return Agreement(
            rows,
            self.means + shift * other.rows / rows,
            self.squares + other.squares + weight * shift**2,
            self.products + other.products + weight * shift.prod(axis=0),
        )

    @property
    def r(self) -> np.ndarray:
        """NaN where the measured values are constant or NaN. A constant prediction scores 0, and still counts."""
        varies = self.squares > 1e-24 * self.rows * self.means**2
        with np.errstate(invalid="ignore", divide="ignore"):
            r = np.clip(self.products / np.sqrt(self.squares.prod(axis=0)), -1, 1)
        return np.where(varies[1] & np.isfinite(self.products), np.where(varies[0], r, 0.0), np.nan)

    @property
    def mse(self) -> np.ndarray:
        spread = np.maximum(self.squares.sum(axis=0) - 2 * self.products, 0)
        return spread / self.rows + (self.means[0] - self.means[1]) ** 2

    def of_targets(self, targets: slice) -> "Agreement":
        means, squares, products = (sums[..., targets].copy() for sums in (self.means, self.squares, self.products))
        return Agreement(self.rows, means, squares, products)

    def in_units_of_r(self, products: np.ndarray) -> np.ndarray:
        """What adding these (..., targets) to the products would add to the mean r."""
        counted = np.isfinite(r := self.r)
        moves = counted & (r != 0)
        return (products[..., moves] / np.sqrt(self.squares[:, moves].prod(axis=0))).sum(-1) / max(1, counted.sum())

    def influence(self, part: "Agreement") -> float:
        """How much some of these rows pull the mean r up, to first order. Over all the parts, it sums to zero."""
        shift = part.means - self.means
        with np.errstate(invalid="ignore", divide="ignore"):
            share = ((part.squares + part.rows * shift**2) / self.squares).mean(axis=0)
        return float(self.in_units_of_r(part.products + part.rows * shift.prod(axis=0) - share * self.products))

    def metrics(self) -> dict[str, float]:
        """Means over the targets that have a score."""
        scored = np.isfinite(r := self.r)
        if not scored.any():
            return {}
        return {"r": float(r[scored].mean()), "mse": float(self.mse[scored].mean()), "targets": int(scored.sum())}
