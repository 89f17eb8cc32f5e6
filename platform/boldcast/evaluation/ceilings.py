"""Noise ceilings: the r that a perfect model would reach, which is the root of the signal's share of the variance."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.significance import LEVEL, false_discovery_rates, p_of

PARTS = 5
PART_SECONDS = 40.0  # far longer than a haemodynamic response, so that the parts have separate noise
LEAST_CONFIRMED = 0.5  # of the ceilings that targets were chosen for; with less, they were chosen by luck


class Echo(NamedTuple):
    """Some rows of one run, and those of `other` that fall at the same moments of the same stimulus."""

    rows: np.ndarray
    other: RunRows
    other_rows: np.ndarray


class Showings:
    """An index of where each stimulus is presented in some runs."""

    def __init__(self, runs: Iterable[RunRows]) -> None:
        self.places: dict[tuple[str, float], list[tuple[RunRows, int]]] = {}
        for rows in runs:
            for index, content in enumerate(rows.labels("content")):
                self.places.setdefault((content, rows.spacing), []).append((rows, index))

    def echoes(self, own: RunRows, mask: np.ndarray) -> Iterator[Echo]:
        """Yield every other presentation of the stimuli that a run presents within this (rows,) mask."""
        for index in np.unique(own.owner[mask]):
            at, rows = own.run.placements[index], np.flatnonzero(mask & (own.owner == index))
            for other, place in self.places.get((own.memberships[index].content, own.spacing), []):
                later = own.run.start - at.onset - other.run.start + other.run.placements[place].onset
                other_rows = rows + round(later / own.spacing)
                found = np.isin(other_rows, np.flatnonzero(other.owner == place))
                if found.any() and (other.run, place) != (own.run, index):
                    yield Echo(rows[found], other, other_rows[found])


def parts_of(rows: RunRows) -> np.ndarray:
    """Return each row's part, as (rows,). The `PARTS` take turns along a stimulus, alike in every presentation."""
    placements = rows.run.placements
    firsts = np.array([zlib.crc32(content.encode()) for content in rows.labels("content")])[rows.owner]
    seconds = rows.starts + rows.spacing / 2 - np.array([at.onset for at in placements])[rows.owner]
    return (firsts + seconds // PART_SECONDS).astype(int) % PARTS


class Normalised(NamedTuple):
    """A model's mean r and the mean ceiling, over the targets that have a reliable ceiling."""

    r: float
    ceiling: float


@dataclass(frozen=True, eq=False)
class SignalShare:
    """An estimate of the signal's share of each target's variance. It is unbiased, and so can be negative."""

    parts: np.ndarray  # (PARTS, targets), which add up to it
    error: np.ndarray  # (targets,): its standard error, were there no signal
    weights: np.ndarray  # (PARTS,): each part's share of the rows

    @property
    def ceiling(self) -> np.ndarray:
        """The noise ceiling of r, as (targets,)."""
        return np.sqrt(self.parts.sum(axis=0).clip(0, 1))

    @property
    def is_reliable(self) -> np.ndarray:
        """A (targets,) mask of those whose share is above zero, with the false discovery rate controlled."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return false_discovery_rates(p_of(self.parts.sum(axis=0) / self.error)) <= LEVEL

    def without(self, part: int) -> SignalShare:
        """Return the estimate that the other parts give on their own."""
        others, left = np.arange(PARTS) != part, 1 - self.weights[part]
        return SignalShare(self.parts * others[:, None] / left, self.error / left**0.5, self.weights * others / left)

    def normalised(self, r: np.ndarray) -> Normalised | None:
        """Set a model's (PARTS, targets) `r` beside the ceiling, or return None if no ceiling is reliable.

        Choosing a target for its ceiling biases both that and its r upwards. So each part is scored on the targets that
        the other parts choose. One part's shares are too noisy to take roots of; with the other parts' ceilings c as
        weights, the mean ceiling is the root of mean(share / c) × mean(c).
        """
        sums = np.zeros(4)
        for part in np.flatnonzero((self.weights > 0) & (self.weights < 1)).tolist():
            others, weight = self.without(part), self.weights[part]
            chosen = others.is_reliable & np.isfinite(r[part])
            ceilings, shares = others.ceiling[chosen], self.parts[part, chosen] / weight
            sums += weight * np.array([chosen.sum(), r[part, chosen].sum(), (shares / ceilings).sum(), ceilings.sum()])
        count, scored, measured, expected = sums.tolist()
        if not self.is_reliable.any() or measured <= LEAST_CONFIRMED**2 * expected:
            return None
        return Normalised(scored / count, min((measured * expected) ** 0.5 / count, 1))
