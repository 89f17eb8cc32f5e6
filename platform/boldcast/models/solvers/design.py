"""A lagged design matrix that is never built whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from boldcast.devices import product

VALUES_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Design:
    """The (rows, columns) matrix X, whose row i is `values[slots[i] − lag]` for each lag, side by side.

    `columns`, if given, holds the indices of the columns that are kept. Several rows may share a slot. Twice the span
    of the lags, with lag 0, must be free at both ends of `values`.
    """

    values: torch.Tensor  # (slots, width)
    slots: torch.Tensor  # (rows,)
    lags: Sequence[int] = (0,)
    columns: torch.Tensor | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns of X."""
        return len(self.slots), len(self.lags) * self.values.shape[1] if self.columns is None else len(self.columns)

    def to(self, dtype: torch.dtype) -> Design:
        """Return the same design in another precision."""
        return replace(self, values=self.values.to(dtype))

    def rows(self, kept: torch.Tensor) -> Design:
        """Return the design of the rows in this (rows,) mask."""
        return replace(self, slots=self.slots[kept])

    def matrix(self) -> torch.Tensor:
        """Build X whole, as (rows, columns)."""
        joined = self.values[self.slots[:, None] - self.slots.new_tensor(self.lags)].flatten(1)
        return joined if self.columns is None else joined[:, self.columns]

    def gram(self) -> torch.Tensor:
        """Return XᵀX as (columns, columns), from one product for each distinct difference of lags.

        Blocks with the same difference sum the same terms, except at the ends of each stretch of consecutive rows.
        """
        values, width = self.values, self.values.shape[1]
        counts = torch.bincount(self.slots, minlength=len(values)).to(values.dtype)
        gram = values.new_empty(len(self.lags), width, len(self.lags), width)

        def moment(weights: torch.Tensor, difference: int) -> torch.Tensor:
            parts = weights.nonzero()[:, 0].split(max(1, VALUES_AT_ONCE // width))
            return sum(product((values[at] * weights[at, None]).T, values[at - difference]) for at in parts)  # type: ignore[return-value]

        bases: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        for i, lag in enumerate(self.lags):
            weights = counts.roll(-lag)
            for j in range(i, len(self.lags)):
                difference = self.lags[j] - lag
                if difference not in bases:
                    bases[difference] = weights, moment(weights, difference)
                base_weights, base = bases[difference]
                block = base + moment(weights - base_weights, difference)
                gram[i, :, j], gram[j, :, i] = block, block.T
        gram = gram.flatten(2).flatten(0, 1)
        return gram if self.columns is None else gram[self.columns][:, self.columns]

    def cross(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return YᵀX as (outputs, columns), where Y is (rows, outputs)."""
        slots, inverse = self.slots.unique(return_inverse=True)
        design = self
        if len(slots) < len(self.slots):
            outputs = outputs.new_zeros(len(slots), outputs.shape[1]).index_add_(0, inverse, outputs)
            design = replace(self, slots=slots)
        total = outputs.new_zeros(outputs.shape[1], self.shape[1])
        for rows, block in design._blocks():
            total += product(outputs[rows].T, block)
        return total

    def times(self, weights: torch.Tensor) -> torch.Tensor:
        """Return XWᵀ as (rows, outputs), where W is (outputs, columns)."""
        return torch.cat([product(block, weights.T) for _, block in self._blocks()])

    def _blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        size = max(256, VALUES_AT_ONCE // self.shape[1])
        for first in range(0, max(len(self.slots), 1), size):
            rows = slice(first, first + size)
            yield rows, replace(self, slots=self.slots[rows]).matrix()
