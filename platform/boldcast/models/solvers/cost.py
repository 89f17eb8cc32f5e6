"""The estimated time and memory of a ridge regression."""

from boldcast.models.model import Cost

MULTIPLICATIONS_A_SECOND = 4e10  # counting those of the Gram matrix and of the weights alone
MATRIX_COPIES = 30  # of the Gram matrix, over the inner folds


def ridge_cost(rows: int, columns: int, outputs: int, solves: int = 1, heads: int = 1) -> Cost:
    """Estimate `solves` regressions from (rows, columns) to (rows, outputs), kept as `heads` sets of weights."""
    rank, weights = min(rows, columns), columns * outputs * heads
    seconds = solves * rows * columns * (rank + outputs) / MULTIPLICATIONS_A_SECOND
    return Cost(seconds, weights, 2 * rows * columns * (columns > rows) + MATRIX_COPIES * rank**2 + weights)
