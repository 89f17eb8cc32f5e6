"""Moving rows from one time grid to another."""

import numpy as np
from scipy.sparse import csr_array

from boldcast.features.series import Rows
from boldcast.study.clock import ticks


def align(rows: Rows, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the overlap-weighted mean of `rows` in each of the ascending bins [start, end), and which hold any.

    The means are (bins, width) float32, with zeros in the empty bins, and the mask is (bins,) bool.
    """
    bin_starts, bin_ends, row_starts = ticks(starts), ticks(ends), ticks(rows.starts)
    row_ends = np.maximum(ticks(rows.ends), row_starts + 1)  # an instant still falls in one bin
    first = np.searchsorted(bin_ends, row_starts, side="right")
    counts = np.maximum(np.searchsorted(bin_starts, row_ends) - first, 0)
    row = np.repeat(np.arange(len(rows)), counts)
    target = first[row] + np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
    overlap = np.minimum(row_ends[row], bin_ends[target]) - np.maximum(row_starts[row], bin_starts[target])
    total = np.bincount(target, overlap, len(starts))
    weights = csr_array(
        ((overlap / np.maximum(total[target], 1)).astype(np.float32), (target, row)), (len(starts), len(rows))
    )
    return weights @ rows.vectors.astype(np.float32, copy=False), total > 0
