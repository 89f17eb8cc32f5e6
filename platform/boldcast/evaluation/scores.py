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
    errors: np.ndarray  # (targets,): squared differences, not centred

    @staticmethod
    def of(predicted: np.ndarray, measured: np.ndarray, level: np.ndarray | float = 0) -> Agreement:
        """Sum two (rows, targets) arrays. `level` is taken from the measured values for r, but not for the error."""
        both = np.stack([predicted, measured], dtype=np.float64)
        means = both.mean(axis=1)
        both -= means[:, None]
        squares, products = np.einsum("srt,srt->st", both, both), np.einsum("rt,rt->t", *both)
        errors = np.maximum(squares.sum(axis=0) - 2 * products, 0) + len(measured) * (means[0] - means[1]) ** 2
        means[1] -= level
        return Agreement(len(measured), means, squares, products, errors)

    def __add__(self, other: Agreement) -> Agreement:
        rows = self.rows + other.rows
        shift, weight = other.means - self.means, self.rows * other.rows / rows
        return Agreement(
            rows,
            self.means + shift * other.rows / rows,
            self.squares + other.squares + weight * shift**2,
            self.products + other.products + weight * shift.prod(axis=0),
            self.errors + other.errors,
        )

    @property
    def r(self) -> np.ndarray:
        """Pearson r as (targets,): 0 for a constant prediction, and NaN if the measured values are constant or NaN."""
        varies = self.squares > 1e-24 * self.rows * self.means**2
        with np.errstate(invalid="ignore", divide="ignore"):
            r = np.clip(self.products / np.sqrt(self.squares.prod(axis=0)), -1, 1)
        return np.where(varies[1] & np.isfinite(self.products), np.where(varies[0], r, 0.0), np.nan)

    @property
    def mse(self) -> np.ndarray:
        """The mean squared error, as (targets,)."""
        return self.errors / self.rows

    def of_targets(self, targets: slice) -> Agreement:
        """Return the sums of some of the targets."""
        sums = self.means, self.squares, self.products, self.errors
        return Agreement(self.rows, *(each[..., targets].copy() for each in sums))

    def products_in(self, part: Agreement) -> np.ndarray:
        """Return what a part of these rows contributes to `products`, as (targets,)."""
        return part.products + part.rows * (part.means - self.means).prod(axis=0)

    def r_in(self, part: Agreement) -> np.ndarray:
        """Return what a part of these rows contributes to r, as (targets,)."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where((r := self.r) == 0, 0, r * self.products_in(part) / self.products)

    def in_units_of_r(self, products: np.ndarray) -> np.ndarray:
        """Return what adding (..., targets) to the products would add to the mean r, as (...)."""
        counted = np.isfinite(r := self.r)
        moves = counted & (r != 0)
        return (products[..., moves] / np.sqrt(self.squares[:, moves].prod(axis=0))).sum(-1) / max(1, counted.sum())

    def influence(self, part: Agreement) -> float:
        """Return how much a part of these rows raises the mean r, to first order. All the parts sum to zero."""
        shift = part.means - self.means
        with np.errstate(invalid="ignore", divide="ignore"):
            share = ((part.squares + part.rows * shift**2) / self.squares).mean(axis=0)
        return float(self.in_units_of_r(self.products_in(part) - share * self.products))

    def metrics(self) -> dict[str, float]:
        """Return the mean r and MSE over the targets that have a score, and the number of those."""
        scored = np.isfinite(r := self.r)
        if not scored.any():
            return {}
        return {"r": float(r[scored].mean()), "mse": float(self.mse[scored].mean()), "targets": int(scored.sum())}
