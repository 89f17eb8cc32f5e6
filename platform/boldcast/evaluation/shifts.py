"""Predictions shifted round each run: a null distribution that keeps the autocorrelation, and r against lag."""

from collections.abc import Hashable, Sequence
from math import prod

import numpy as np
from scipy import fft

VALUES_AT_ONCE = 2**19
FEWEST_DRAWS, MOST_DRAWS = 999, 9999
DRAWN_VALUES = 5 * 10**7  # draws × runs × targets, as far as the two limits allow
NEAR = 10.0  # seconds; a smaller shift leaves a true response in place
MOST_LEFT_OUT = 0.005  # of a run's shifts on each side, since leaving out more makes p too small
LONGEST_LAG = 10
TIE = 1e-5  # of the largest possible sum; the transform is in float32


class ShiftTest:
    """Sums of predicted × measured under circular shifts, gathered run by run. One draw serves all targets.

    Runs with equal `contents` move together: they share a response, and shifting them apart would narrow the null.
    If all the runs do, every shift is tried. Otherwise each draw shifts each content at random.
    """

    def __init__(self, lengths: Sequence[int], contents: Sequence[Hashable], targets: int, spacing: float) -> None:
        allowed = [_far_shifts(length, spacing) for length in lengths]
        choices = dict.fromkeys(contents, 1)
        for content, shifts in zip(contents, allowed, strict=True):
            choices[content] = max(choices[content], len(shifts))
        self.draws = prod(choices.values())
        if len(choices) == 1:
            places = {contents[0]: (np.arange(self.draws) + 0.5) / self.draws}
        else:
            affordable = max(FEWEST_DRAWS, DRAWN_VALUES // (len(lengths) * targets))
            self.draws, random = min(self.draws, affordable, MOST_DRAWS), np.random.default_rng(0)
            places = {content: random.random(self.draws) for content in choices}
        reach = min(LONGEST_LAG, (max(lengths) - 1) // 2)
        self.lags = np.arange(-reach, reach + 1)
        self._shifts = [
            np.concatenate([self.lags % length, shifts[(places[content] * len(shifts)).astype(int)]])
            for length, content, shifts in zip(lengths, contents, allowed, strict=True)
        ]
        self._sums = np.zeros((len(self.lags) + self.draws, targets), np.float32)
        self._largest = np.zeros(targets)

    def add(self, run: int, predicted: np.ndarray, measured: np.ndarray) -> None:
        """Both are (rows, targets)."""
        size = max(16, VALUES_AT_ONCE // len(measured))
        for first in range(0, measured.shape[1], size):
            targets = slice(first, first + size)
            both = np.stack([predicted[:, targets], measured[:, targets]], dtype=np.float32)
            both -= both[:, :1].copy()  # so that a constant becomes exactly zero
            both -= both.mean(axis=1, keepdims=True)
            self._largest[targets] += np.sqrt(np.einsum("srt,srt->st", both, both)).prod(axis=0)
            spectra = fft.rfft(both, axis=1)
            self._sums[:, targets] += fft.irfft(spectra[0].conj() * spectra[1], len(measured), axis=0)[
                self._shifts[run]
            ]

    @property
    def p(self) -> np.ndarray:
        """One-sided: how often a shifted prediction does as well as the real one."""
        observed = (self._sums[len(self.lags) // 2] - TIE * self._largest).astype(np.float32)
        hits = np.count_nonzero(self._sums[len(self.lags) :] >= observed, axis=0)
        return np.where(np.isfinite(observed), (1 + hits) / (1 + self.draws), np.nan)

    @property
    def gains(self) -> np.ndarray:
        """(lags, targets): what delaying the prediction by each of `lags` adds to the sum of products."""
        return self._sums[: len(self.lags)] - self._sums[len(self.lags) // 2]


def _far_shifts(length: int, spacing: float) -> np.ndarray:
    near = min(int(NEAR / spacing), int(MOST_LEFT_OUT * length))
    return np.arange(near + 1, length - near) if length > 1 else np.zeros(1, int)


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q. A NaN is not part of the family."""
    from scipy.stats import false_discovery_control  # half a second, which other commands are spared

    q, tested = np.full(len(p), np.nan), np.isfinite(p)
    q[tested] = false_discovery_control(p[tested])
    return q
