"""The primal and dual forms of ridge regression, which have the same methods and give the same solution.

For each column y of Y, both minimise |y − Xw − b|² + α Σⱼ (wⱼ / sⱼ)². X is (rows, columns), Y is (rows, outputs), the
scales s are (columns,), and the weights are (outputs, columns). The intercept b has no penalty. Each form does its
decompositions once, so that a further penalty or output costs only matrix products.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from boldcast.devices import product
from boldcast.models.solvers.design import VALUES_AT_ONCE, Design

LARGEST_QUOTIENT = 30  # rounding grows by this factor at most

Fold = tuple[torch.Tensor, torch.Tensor]  # (rows,) masks: held out, and the rest
Losses = Callable[[torch.Tensor, torch.Tensor | slice], torch.Tensor]  # alphas, which outputs → (alphas, outputs)
Spectra = Callable[[int | None], "Spectrum"]  # of a fold, or of all the rows


@dataclass(frozen=True)
class Spectrum:
    """The eigendecomposition of the centred and scaled XᵀX or XXᵀ. A fold's also has its held-out moments."""

    values: torch.Tensor  # (eigenvalues,), rising
    vectors: torch.Tensor  # (columns, eigenvalues) in the primal form, and (rows, eigenvalues) in the dual
    held: HeldOut | None = None

    def gains(self, alphas: torch.Tensor) -> torch.Tensor:
        """Return 1 / (λ + α) as (alphas, eigenvalues). It is zero for directions that are only rounding."""
        shifted = self.values + alphas.to(self.values)[:, None]
        noise = self.values[-1] * torch.finfo(self.values.dtype).eps * len(self.values) ** 0.5 * 10
        return torch.where(shifted > noise, 1 / shifted, 0)

    def condition(self, alphas: torch.Tensor) -> torch.Tensor:
        """Return the condition number of the problem at each of the (alphas,) penalties."""
        return (self.values[-1] + alphas) / (self.values[0] + alphas)


@dataclass(frozen=True)
class HeldOut:
    """H, the validation rows' XᵀX in the eigenbasis, in a form that gives wᵀHw for every penalty from one product.

    With wᵢ = gᵢbᵢ and gᵢ = 1 / (λᵢ + α), partial fractions give gᵢgⱼ = (gᵢ − gⱼ) / (λⱼ − λᵢ). No divisor has α.
    Pairs of eigenvalues that are too close for that division are kept apart, and summed as they are.
    """

    far: torch.Tensor  # Hᵢⱼ / (λⱼ − λᵢ), and zero at the close pairs
    pairs: torch.Tensor  # (close pairs, 2), the diagonal among them
    close: torch.Tensor  # H at those, counting both orders

    @staticmethod
    def of(moments: torch.Tensor, values: torch.Tensor) -> HeldOut:
        """Divide H, which is (eigenvalues, eigenvalues), into its far and close pairs by the eigenvalues λ."""
        moments = (moments + moments.T) / 2  # the two halves of a pair must cancel
        gaps = values - values[:, None]
        is_close = moments.abs() > LARGEST_QUOTIENT * gaps.abs()
        pairs = is_close.triu().nonzero()
        close = moments[pairs[:, 0], pairs[:, 1]] * (1 + (pairs[:, 0] != pairs[:, 1]))
        return HeldOut(moments.div_(gaps).masked_fill_(is_close | (gaps == 0), 0), pairs, close)

    def close_terms(self, gains: torch.Tensor, projected: torch.Tensor) -> torch.Tensor:
        """Return the close pairs' part of wᵀHw as (alphas, outputs).

        `gains` is g, as (alphas, eigenvalues), and `projected` is b, as (eigenvalues, outputs).
        """
        total, size = gains.new_zeros(len(gains), projected.shape[1]), VALUES_AT_ONCE // projected.shape[1] + 1
        for pairs, close in zip(self.pairs.split(size), self.close.split(size), strict=True):
            first, second = pairs.T
            total += (gains[:, first] * gains[:, second] * close) @ projected[first].mul_(projected[second])
        return total


def _decompose(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    try:
        values, vectors = torch.linalg.eigh(matrix)
    except torch.linalg.LinAlgError:  # in float32, LAPACK can fail on the many equal eigenvalues of constant columns
        values, vectors = (part.to(matrix) for part in torch.linalg.eigh(matrix.double()))
    return values.clamp(min=0), vectors


class Sums(NamedTuple):
    """Sufficient statistics of some rows: the sums of X with XᵀX, or the sums of Y with YᵀX."""

    rows: int
    left: torch.Tensor  # (columns,) or (outputs,)
    products: torch.Tensor  # (columns, columns) or (outputs, columns)

    def minus(self, other: Sums) -> Sums:
        """Return the statistics of these rows without the other's."""
        return Sums(self.rows - other.rows, self.left - other.left, self.products - other.products)

    def plus(self, other: Sums) -> Sums:
        """Return the statistics of these rows together with the other's."""
        return Sums(self.rows + other.rows, self.left + other.left, self.products + other.products)

    @property
    def mean(self) -> torch.Tensor:
        """The mean of the left side, as (columns,) or (outputs,)."""
        return self.left / self.rows

    def about(self, left_mean: torch.Tensor, columns: Sums, column_mean: torch.Tensor) -> torch.Tensor:
        """Return `products` with these means taken from each side. `columns` has the sums of X over the same rows."""
        shifted = torch.addr(self.products, left_mean, columns.left, alpha=-1)
        return shifted.addr_(self.left - self.rows * left_mean, column_mean, alpha=-1)


class Primal:
    """Solves w = (XᵀX + αI)⁻¹Xᵀy, for at least as many rows as columns.

    A fold's training statistics are the total less its own, so the rows are read once.
    """

    def __init__(self, design: Design, folds: Sequence[Fold]) -> None:
        self.design, self.folds = design, folds
        self.total, self.parts = self._by_fold(self._column_sums)

    def _column_sums(self, rows: torch.Tensor) -> Sums:
        part = self.design.rows(rows)
        return Sums(len(part.slots), part.cross(part.values.new_ones(len(part.slots), 1))[0], part.gram())

    def _by_fold(self, sums: Callable[[torch.Tensor], Sums]) -> tuple[Sums, list[tuple[Sums, Sums]]]:
        """Return the total, and each fold's held-out and training statistics."""
        held = [sums(mask) for mask, _ in self.folds]
        never_held = torch.ones_like(self.design.slots, dtype=torch.bool)
        for mask, _ in self.folds:
            never_held &= ~mask
        total = sums(never_held)
        for part in held:
            total = total.plus(part)
        gaps = [~(mask | rest) for mask, rest in self.folds]
        rests = [total.minus(part.plus(sums(gap)) if gap.any() else part) for part, gap in zip(held, gaps, strict=True)]
        return total, list(zip(held, rests, strict=True))

    def spectrum(self, fold: int | None, scales: torch.Tensor) -> Spectrum:
        """Decompose XᵀX over a fold's training rows, or over all rows for None. `scales` is (columns,)."""
        held, rest = (None, self.total) if fold is None else self.parts[fold]
        values, vectors = _decompose(rest.about(rest.mean, rest, rest.mean) * scales * scales[:, None])
        vectors = vectors * scales[:, None]
        if held is None:
            return Spectrum(values, vectors)
        moments = product(product(vectors.T, held.about(rest.mean, held, rest.mean)), vectors)
        return Spectrum(values, vectors, HeldOut.of(moments, values))

    def take(self, outputs: torch.Tensor) -> None:
        """Take the centred (rows, outputs) Y that `losses` and `weights` then solve for."""

        def sums(rows: torch.Tensor) -> Sums:
            part = outputs[rows]
            return Sums(len(part), part.sum(0), self.design.rows(rows).cross(part))

        self.output_total, parts = self._by_fold(sums)
        self.crosses = [
            (held.about(rest.mean, x_held, x_rest.mean), rest.about(rest.mean, x_rest, x_rest.mean))
            for (held, rest), (x_held, x_rest) in zip(parts, self.parts, strict=True)
        ]

    def losses(self, spectra: Spectra) -> Losses:
        """Return a function for the held-out squared error, less a constant: wᵀ(XᵀX)w − 2 wᵀ(Xᵀy) over the folds."""
        folds = []
        for fold, crosses in enumerate(self.crosses):
            spectrum = spectra(fold)
            assert spectrum.held
            held, rest = (product(spectrum.vectors.T, cross.T) for cross in crosses)
            folds.append((spectrum, spectrum.held, rest, product(spectrum.held.far, rest).sub_(held).mul_(rest)))

        def losses(alphas: torch.Tensor, outputs: torch.Tensor | slice) -> torch.Tensor:
            total = alphas.new_zeros(len(alphas), len(self.output_total.left[outputs]))
            for spectrum, held_out, projected, linear in folds:
                gains = spectrum.gains(alphas)
                total += 2 * gains @ linear[:, outputs] + held_out.close_terms(gains, projected[:, outputs])
            return total

        return losses

    def weights(
        self, spectrum: Spectrum, scales: torch.Tensor, alphas: torch.Tensor, outputs: torch.Tensor
    ) -> torch.Tensor:
        """Return (chosen, columns) weights, for an (outputs,) mask of the chosen and their (chosen,) penalties."""
        return product(product(self.cross[outputs], spectrum.vectors) * spectrum.gains(alphas), spectrum.vectors.T)

    @property
    def cross(self) -> torch.Tensor:
        """The centred YᵀX over all rows, as (outputs, columns)."""
        return self.output_total.about(self.output_total.mean, self.total, self.total.mean)

    @property
    def column_mean(self) -> torch.Tensor:
        """The mean of X, as (columns,)."""
        return self.total.mean


class Dual:
    """Solves w = Xᵀ(K + αI)⁻¹y with the (rows, rows) kernel K = XXᵀ, for more columns than rows.

    With G = (K + αI)⁻¹, a fit without the rows v misses them by exactly (Gᵥᵥ)⁻¹ (Gy)ᵥ, so no fold is decomposed.
    """

    def __init__(self, design: Design, folds: Sequence[Fold]) -> None:
        self.folds = folds
        self.matrix = design.matrix()
        self.column_mean = self.matrix.mean(0)
        self.matrix -= self.column_mean

    def spectrum(self, fold: int | None, scales: torch.Tensor) -> Spectrum:
        """Decompose K over all rows, whatever the fold. `scales` is (columns,)."""
        scaled = self.matrix * scales
        kernel = product(scaled, scaled.T)
        # The intercept has no penalty. Lifting its direction above all others lets it be dropped from G.
        values, vectors = _decompose(kernel + (2 * kernel.norm() + 1) / len(kernel))
        return Spectrum(values[:-1], vectors[:, :-1].contiguous())

    def take(self, outputs: torch.Tensor) -> None:
        """Take the centred (rows, outputs) Y that `losses` and `weights` then solve for."""
        self.outputs = outputs

    def losses(self, spectra: Spectra) -> Losses:
        """Return a function for the held-out squared error, summed over the folds."""
        spectrum = spectra(None)
        projected = product(self.outputs.T, spectrum.vectors)

        def losses(alphas: torch.Tensor, outputs: torch.Tensor | slice) -> torch.Tensor:
            total = alphas.new_zeros(len(alphas), len(projected[outputs]))
            for held, rest in self.folds:
                removed = spectrum.vectors[~rest]
                for loss, gains in zip(total, spectrum.gains(alphas), strict=True):
                    weighted = removed * (gains / gains.amax())
                    sides = product(weighted, removed.T), product(weighted, projected[outputs].T)
                    loss += torch.linalg.solve_ex(*sides).result[held[~rest]].square().sum(0)
            return total.nan_to_num(torch.inf)

        return losses

    def weights(
        self, spectrum: Spectrum, scales: torch.Tensor, alphas: torch.Tensor, outputs: torch.Tensor
    ) -> torch.Tensor:
        """Return (chosen, columns) weights, for an (outputs,) mask of the chosen and their (chosen,) penalties."""
        projected = product(self.outputs[:, outputs].T, spectrum.vectors) * spectrum.gains(alphas)
        return product(product(projected, spectrum.vectors.T), self.matrix) * scales.square()
