"""Whether a prediction follows the measured values by more than chance, when both are autocorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtr

VALUES_AT_ONCE = 2**17
BANDWIDTH = 0.25  # a spectrum is averaged over this share of each frequency, on either side
LONGEST_EVENT = 24  # rows; in longer ones, the borders hardly matter
LEVEL = 0.05  # of the false discovery rate
HIGHEST_R = 0.999  # beyond it, rounding would decide the score


@dataclass(frozen=True)
class Products:
    """Sums over rows, for each target, of two series that are centred in each run. Those of separate runs add up."""

    total: np.ndarray  # of their products
    variance: np.ndarray  # of that total, if the series are unrelated
    squares: np.ndarray  # (2, targets), of each series

    @staticmethod
    def of(one: np.ndarray, other: np.ndarray, rows: np.ndarray, events: np.ndarray | None = None) -> Products:
        """Sum two (rows, targets) series, which lie at these rising row numbers of one run.

        After Clifford, Richardson and Hémon (1989), the variance is a sum over lags of one series' lagged products
        times the other's autocovariance. Lags are counted on the run's clock, so the rows may have gaps, and the run's
        end is not joined to its start, so it may drift. `events` numbers the placement that each row belongs to.
        """
        places = rows - rows[0]
        length = fft.next_fast_len(2 * int(places[-1]) + 1, real=True)
        pairs = fft.irfft(np.abs(fft.rfft(np.bincount(places), length)) ** 2, length).round()
        # Weighing by the pairs at each lag is unbiased, but can give too little. Weighing lags alike sets the least.
        weights = np.stack([(pairs > 0) * len(rows) / pairs.clip(1), np.ones(length)], axis=1, dtype=np.float32)
        contrasts = {} if events is None else _border_contrasts(places, events)
        sums, size = np.zeros((4, one.shape[1])), max(16, VALUES_AT_ONCE // length)
        for first in range(0, one.shape[1], size):
            targets = slice(first, first + size)
            both = centred(one[:, targets], other[:, targets])
            squares = np.einsum("srt,srt->st", both, both, dtype=np.float64)
            both /= np.sqrt(np.where(squares > 0, squares, 1))[:, None].astype(np.float32)
            placed = np.zeros((2, both.shape[2], length), np.float32)
            placed[..., places] = both.swapaxes(1, 2)
            power = np.abs(fft.rfft(placed)) ** 2
            power[0] = _smoothed(power[0])
            inflation, least = (fft.irfft(power, length).prod(axis=0) @ weights).T
            for lag, contrast in contrasts.items():
                early, late = placed[..., : len(contrast)], placed[..., lag : lag + len(contrast)]
                inflation += 2 * len(rows) * ((early * late) @ contrast).prod(axis=0)
            inflation = np.maximum(inflation, least)
            products, scale = both[0] * both[1], squares.prod(axis=0)
            r = products.sum(axis=0)
            # 1 / rows for normal series at any r, and more where spikes or events raise both variances at once.
            independent = np.einsum("rt,rt->t", products, products) / (1 + 2 * r**2)
            sums[:, targets] = r * np.sqrt(scale), inflation * independent * scale, *squares
        return Products(sums[0], sums[1], sums[2:])

    def __add__(self, other: Products) -> Products:
        return Products(self.total + other.total, self.variance + other.variance, self.squares + other.squares)

    def z(self, rows: int) -> np.ndarray:
        """Return a (targets,) z over `rows` rows in all: standard normal for unrelated series, and 0 for a constant."""
        scale = self.squares.prod(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            z = normal_score(self.total / np.sqrt(scale), np.minimum(1 + scale / self.variance, rows))
        return np.where(self.variance == 0, 0, z)


def normal_score(r: np.ndarray | float, independent_rows: np.ndarray | float) -> np.ndarray:
    """Return the z with the same p as r over so many rows, by Wallace's (1959) approximation to Student's t."""
    squared = np.minimum(np.abs(r), HIGHEST_R) ** 2
    return np.asarray(np.sign(r) * np.sqrt(np.maximum(independent_rows - 2.5, 0) * -np.log1p(-squared)))


def centred(*series: np.ndarray) -> np.ndarray:
    """Stack (rows, targets) series as float32 (series, rows, targets), with each column's mean taken out."""
    stacked = np.stack(series, dtype=np.float32)
    stacked -= stacked[:, :1].copy()  # so that a constant becomes exactly zero
    stacked -= stacked.mean(axis=1, keepdims=True)
    return stacked


def _border_contrasts(places: np.ndarray, events: np.ndarray) -> dict[int, np.ndarray]:
    """Return, for each lag, weights that contrast pairs of rows within an event with pairs across a border.

    Where both series are more alike within events than across them, one autocovariance for all pairs gives too little.
    """
    event = np.full(places[-1] + 1, -1)
    event[places] = events
    contrasts = {}
    for lag in range(1, min(LONGEST_EVENT, len(event))):
        is_pair, is_same = (event[:-lag] >= 0) & (event[lag:] >= 0), event[:-lag] == event[lag:]
        within, across = is_pair & is_same, is_pair & ~is_same
        if within.any() and across.any():
            size = np.sqrt(within.sum() * across.sum() / is_pair.sum())
            contrasts[lag] = (size * (within / within.sum() - across / across.sum())).astype(np.float32)
    return contrasts


def _smoothed(power: np.ndarray) -> np.ndarray:
    """Smooth (targets, frequencies) spectra, so that the peaks of a periodic design are not taken for noise."""
    bins = np.arange(power.shape[1])
    reach = (BANDWIDTH * bins).astype(int)
    low, high = bins - reach, np.minimum(bins + reach + 1, len(bins))
    running = np.zeros((len(power), len(bins) + 1))
    np.cumsum(power, axis=1, out=running[:, 1:])
    return (running[:, high] - running[:, low]) / (high - low)


class CorrelationTest:
    """Tests each target's r over one subject's test rows in one fit, which are added run by run.

    `rows` has each run's row numbers, and `moments` the moment of a stimulus that each of those rows belongs to. Rows
    at the same moment share a response, so they are no new evidence: they are summed where it was first presented.
    """

    def __init__(self, rows: Sequence[np.ndarray], moments: Sequence[np.ndarray]) -> None:
        joined = np.concatenate(moments)
        _, first, which, counts = np.unique(joined, return_index=True, return_inverse=True, return_counts=True)
        self._borders = np.cumsum([0, *map(len, rows)])
        self._rows, self._first, self._counts = np.concatenate(rows), first[which], counts[which]
        self._homes = self._borders.searchsorted(self._first, side="right") - 1  # the run that each row is summed in
        self._events = np.unique(joined - self._rows, return_inverse=True)[1]  # moments keep pace with rows in each
        self._waiting: dict[int, np.ndarray] = {}
        self._products: Products | None = None

    def add(self, run: int, predicted: np.ndarray, measured: np.ndarray) -> None:
        """Add one run's predicted and measured (rows, targets). The runs must come in order."""
        own = np.arange(self._borders[run], self._borders[run + 1])
        if (self._counts[own] == 1).all():
            self._count(predicted, measured, own)
            return
        both, firsts = centred(predicted, measured), own[self._first[own] == own]
        if len(firsts):
            self._waiting[run] = np.zeros((2, len(firsts), both.shape[2]), np.float32)
        for home in np.unique(self._homes[own]).tolist():
            firsts, summed = np.unique(self._first[self._homes == home]), self._waiting[home]
            for row in own[self._homes[own] == home]:
                summed[:, firsts.searchsorted(self._first[row])] += both[:, row - own[0]] / self._counts[row] ** 0.5
            if home not in self._homes[own[-1] + 1 :]:
                self._count(summed[0], summed[1], firsts)
                del self._waiting[home]

    def _count(self, predicted: np.ndarray, measured: np.ndarray, at: np.ndarray) -> None:
        products = Products.of(predicted, measured, self._rows[at], self._events[at])
        self._products = self._products + products if self._products else products

    @property
    def z(self) -> np.ndarray:
        """The (targets,) z, which is standard normal by chance. Every run must have been added."""
        assert self._products and not self._waiting
        return self._products.z(len(np.unique(self._first)))


class FoldMoments(NamedTuple):
    """The distinct moments of stimuli at which a subject's rows were tested and trained on."""

    test: np.ndarray
    train: np.ndarray


def pooling_weights(folds: Sequence[FoldMoments]) -> np.ndarray:
    """Return (folds,) weights for the folds' z, whose sum is then standard normal for a target that nothing predicts.

    The folds are not independent. Whatever two folds' rows share by luck helps each to predict the other, and so is
    counted twice: the usual folds together have twice the variance of separate tests. That is exact for a linear model
    with a strong penalty, and the most that it can be where two folds are fitted alike.
    """
    moments = np.unique(np.concatenate([part for fold in folds for part in fold]))
    test, train = (np.array([np.isin(moments, part) for part in side], np.float32) for side in zip(*folds, strict=True))
    tested, trained = test.sum(axis=1), train.sum(axis=1).clip(1)
    learnt = test @ train.T / np.sqrt(np.outer(tested, trained))
    correlation = np.minimum(test @ test.T / np.sqrt(np.outer(tested, tested)) + learnt * learnt.T, 1)
    weights = np.sqrt(tested)
    return weights / np.sqrt(weights @ correlation @ weights)


def p_of(z: np.ndarray) -> np.ndarray:
    """Return the one-sided p of each z. It is never 0, so that it has a logarithm."""
    return np.maximum(ndtr(-np.asarray(z, np.float64)), np.finfo(np.float64).tiny)


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Return Benjamini and Hochberg's q for (tests,) p. A NaN is not part of the family, and stays NaN."""
    from scipy.stats import false_discovery_control  # half a second, which other commands are spared

    q, tested = np.full(len(p), np.nan), np.isfinite(p)
    q[tested] = false_discovery_control(p[tested])
    return q
