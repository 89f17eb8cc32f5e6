"""Noise ceilings: the r that a perfect model would reach, which is the root of the signal's share of the variance."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boldcast.evaluation.layout import RunRows

FLOOR = 0.25  # r is never divided by less, or noise would become the best score


class Echo(NamedTuple):
    """Some rows of one run, and those of `other` that fall at the same moments of the same stimulus."""

    rows: np.ndarray
    other: RunRows
    other_rows: np.ndarray


class Showings:
    """Where each stimulus is presented in these runs."""

    def __init__(self, runs: Iterable[RunRows]) -> None:
        self.places: dict[tuple[str, float], list[tuple[RunRows, int]]] = {}
        for rows in runs:
            for index, at in enumerate(rows.run.placements):
                self.places.setdefault((at.stimulus, rows.spacing), []).append((rows, index))

    def echoes(self, own: RunRows, mask: np.ndarray) -> Iterator[Echo]:
        for index in np.unique(own.owner[mask]):
            at, rows = own.run.placements[index], np.flatnonzero(mask & (own.owner == index))
            for other, place in self.places.get((at.stimulus, own.spacing), []):
                later = own.run.start - at.onset - other.run.start + other.run.placements[place].onset
                other_rows = rows + round(later / own.spacing)
                found = np.isin(other_rows, np.flatnonzero(other.owner == place))
                if found.any() and (other.run, place) != (own.run, index):
                    yield Echo(rows[found], other, other_rows[found])


def signal_shares(repeats: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of the mean of these (rows, targets) repeats and of a single one, after Schoppe and others (2016)."""
    count, total, power = 0, np.zeros(()), np.zeros(())
    for repeat in repeats:
        count, total, power = count + 1, total + repeat, power + repeat.var(axis=0, dtype=np.float64)
    power, of_mean = power / count, total.var(axis=0) / count**2
    signal = (count * of_mean - power) / (count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return signal / of_mean, signal / power


def ceiling_of(shares: Sequence[np.ndarray], rows: Sequence[int]) -> np.ndarray:
    """Of stretches that are scored together. An estimate of no signal, or less, gives 0."""
    return np.sqrt(np.average(shares, axis=0, weights=rows).clip(0, 1))
