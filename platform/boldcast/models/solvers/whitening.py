"""Taking the autocorrelation out of BOLD's noise, so that least squares weighs the rows rightly."""

from dataclasses import dataclass

import numpy as np
import torch

from boldcast.models.solvers.design import Design

ORDER = 2
VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Whitening:
    """Subtracts from each row what an autoregression predicts of it from the `ORDER` rows before it."""

    follows: torch.Tensor  # (rows, ORDER) bool: whether the row that many places up is that many rows earlier in time
    coefficients: torch.Tensor  # (ORDER,)

    @staticmethod
    def of(clock: torch.Tensor, noise: torch.Tensor) -> Whitening:
        """Fit one autoregression to all of (rows, outputs) `noise`. The (rows,) `clock` counts rows within a run."""
        lags = range(1, ORDER + 1)
        follows = torch.stack([clock - clock.roll(lag) == lag for lag in lags], dim=1)
        products = [torch.einsum("ro,ro->r", noise[lag:], noise[:-lag])[follows[lag:, lag - 1]].sum() for lag in lags]
        correlations = np.array([1, *(float(each / noise.square().sum().clamp(min=1e-30)) for each in products)])
        toeplitz = correlations[np.abs(np.subtract.outer(lags, lags))]
        return Whitening(follows, noise.new_tensor(np.linalg.lstsq(toeplitz, correlations[1:])[0]))

    def outputs(self, values: torch.Tensor, rows: torch.Tensor | slice = slice(None)) -> torch.Tensor:
        """Whiten (rows, outputs). `rows` says which of the rows these are, and must take whole runs."""
        weights, whitened = self.follows[rows] * self.coefficients, values.clone()
        for lag in range(1, ORDER + 1):
            whitened[lag:].addcmul_(values[:-lag], weights[lag:, lag - 1, None], value=-1)
        return whitened

    def design(self, values: torch.Tensor, slots: torch.Tensor) -> Design:
        """Whiten the rows `values[slots]`. Those with the same slot and the same earlier rows are computed once."""
        distinct, places = torch.cat([slots[:, None], self.follows], dim=1).unique(dim=0, return_inverse=True)
        whitened, size = values[distinct[:, 0]], VALUES_AT_ONCE // values.shape[1] + 1
        for part, keys in zip(whitened.split(size), distinct.split(size), strict=True):
            for lag in range(1, ORDER + 1):
                part.addcmul_(values[keys[:, 0] - lag], keys[:, lag, None] * self.coefficients[lag - 1], value=-1)
        return Design(whitened, places)
