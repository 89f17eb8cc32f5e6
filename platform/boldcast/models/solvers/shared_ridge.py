"""Ridge regression in which the outputs borrow strength from each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from boldcast.devices import product
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.forms import Fold, Primal, Spectrum

PENALTIES = np.logspace(-5, 3, 25)  # as multiples of the largest eigenvalue of XᵀX
NOISE_SHRINKAGE = 1.0  # of the mean variance, added to each before the outputs are decorrelated


class Weights(NamedTuple):
    """The (outputs, columns) weights from all the rows, and those that each fold's training rows give."""

    whole: torch.Tensor
    by_fold: list[torch.Tensor]


class SharedRidge:
    """Fits the components that the outputs' responses share, each with a penalty of its own.

    A first ridge regression gives every output a fitted response. The principal axes of those, measured against the
    outputs' covariance, turn the outputs into components, of which the first hold most of the signal and the last only
    noise. Each component is then averaged over the penalties, by the likelihood that they give held-out rows. The axes
    are found anew in each fold, since axes that had seen the held-out rows would make noise look like signal.
    """

    def __init__(self, design: Design, folds: Sequence[Fold]) -> None:
        self.design, self.folds, self.form = design, folds, Primal(design, folds)
        scales = design.values.new_ones(design.shape[1])
        self.spectra = {fold: self.form.spectrum(fold, scales) for fold in (*range(len(folds)), None)}
        self.alphas = design.values.new_tensor(PENALTIES) * self.spectra[None].values[-1].clamp(min=1e-30)

    def solve(self, outputs: torch.Tensor, by_fold: bool = False) -> Weights:
        """Fit centred (rows, outputs) of about unit variance. The weights of the folds are returned on request."""
        form = self.form
        form.take(outputs)
        crosses = [*(rest for _, rest in form.crosses), form.cross]
        covariance = product(outputs.T, outputs) / len(outputs)
        chances, (to_white, from_white) = self._chances(covariance.diag()), _noise_whitening(covariance)
        axes, components = [], []
        for spectrum, cross in zip(self.spectra.values(), crosses, strict=True):
            projected = product(cross, spectrum.vectors)
            fitted = product(to_white, projected * (chances @ spectrum.gains(self.alphas)) * spectrum.values.sqrt())
            axes.append(torch.linalg.eigh(product(fitted, fitted.T).double())[1].to(fitted))
            components.append(product(product(axes[-1].T, to_white), projected))
        turns = [product(each.T, to_white) for each in axes]
        form.crosses = [
            (product(turn, held), product(turn, rest)) for turn, (held, rest) in zip(turns, form.crosses, strict=False)
        ]
        chances = self._chances(((turns[-1] @ covariance) * turns[-1]).sum(1))

        def weights(spectrum: Spectrum, own_axes: torch.Tensor, projected: torch.Tensor) -> torch.Tensor:
            turned_back = product(product(from_white, own_axes), projected * (chances @ spectrum.gains(self.alphas)))
            return product(turned_back, spectrum.vectors.T)

        *folds, whole = zip(self.spectra.values(), axes, components, strict=True)
        return Weights(weights(*whole), [weights(*fold) for fold in folds if by_fold])

    def has_rows(self, design: Design, folds: Sequence[Fold]) -> bool:
        """Return whether this solver is for these rows of its design's values, in these folds."""
        masks = [[mask for fold in each for mask in fold] for each in (self.folds, folds)]
        return self.design.slots.equal(design.slots) and torch.stack(masks[0]).equal(torch.stack(masks[1]))

    def predict_held_out(self, by_fold: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the folds' (held-out rows, outputs) predictions, one fold after the other."""
        pairs = zip(self.folds, by_fold, strict=True)
        return torch.cat([self.design.rows(held).times(own) for (held, _), own in pairs])

    def _chances(self, variances: torch.Tensor) -> torch.Tensor:
        """Return each output's (outputs, penalties) weights, by the likelihood of the held-out rows."""
        losses = self.form.losses(self.spectra.__getitem__)(self.alphas, slice(None)).T
        return torch.softmax(-losses / (2 * variances.clamp(min=1e-12)[:, None]), dim=1)


def _noise_whitening(covariance: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a symmetric matrix that partly decorrelates outputs with this covariance, and its inverse."""
    values, vectors = torch.linalg.eigh(covariance.double())
    values = values.clamp(min=0) + NOISE_SHRINKAGE * values.mean().clamp(min=1e-30)
    return (vectors * values**-0.5 @ vectors.T).to(covariance), (vectors * values**0.5 @ vectors.T).to(covariance)
