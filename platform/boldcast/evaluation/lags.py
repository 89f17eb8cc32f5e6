"""How r changes when each run's predictions are shifted circularly against its test rows."""

from collections.abc import Sequence

import numpy as np

from boldcast.evaluation.significance import VALUES_AT_ONCE, centred

LONGEST_LAG = 10


def lags_for(lengths: Sequence[int]) -> np.ndarray:
    """Return the shifts to try, in rows, for runs with these numbers of test rows."""
    reach = min(LONGEST_LAG, (max(lengths) - 1) // 2)
    return np.arange(-reach, reach + 1)


def lag_gains(predicted: np.ndarray, measured: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Return what each shift adds to the sum of products of two (rows, targets) arrays, as (lags, targets)."""
    rows, reach = len(measured), lags[-1]
    sums, size = np.zeros((len(lags), measured.shape[1]), np.float32), max(16, VALUES_AT_ONCE // rows)
    for first in range(0, measured.shape[1], size):
        targets = slice(first, first + size)
        one, other = centred(predicted[:, targets], measured[:, targets])
        wrapped = one[np.arange(-reach, rows + reach) % rows]
        sums[:, targets] = [np.einsum("rt,rt->t", wrapped[reach - lag :][:rows], other) for lag in lags]
    return sums - sums[reach]
