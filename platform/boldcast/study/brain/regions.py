"""The targets that are taken from an image: its voxels or vertices, or the means of parcels and masks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from boldcast.errors import InputError
from boldcast.study.brain.atlases import Atlas
from boldcast.study.brain.space import Space

Blocks = Callable[[], Iterable[np.ndarray]]  # each call yields a run from its start, in blocks of (rows, columns)


@dataclass(frozen=True, eq=False)
class Regions:
    """Targets that are each the mean of some of a space's columns, which are called its members."""

    ids: list[str]
    columns: np.ndarray  # (members,), target by target; −1 for a place that the image lacks
    sizes: np.ndarray  # (targets,), the number of members of each
    # (targets,), the share of a target that one member stands for. None if each target is a voxel or a vertex.
    weights: np.ndarray | None = None

    @staticmethod
    def points(space: Space, inside: np.ndarray) -> Regions:
        """Make a target of each column that is true in `inside`, which is (space.size,)."""
        columns = _not_empty(np.flatnonzero(inside))
        return Regions(space.ids(columns), columns, np.ones(len(columns), int))

    @staticmethod
    def parcels(space: Space, atlases: Sequence[Atlas], inside: np.ndarray) -> Regions:
        """Make a target of each named label of each atlas. Only the columns that are `inside` count towards it."""
        ids = [name for atlas in atlases for name in atlas.names.values()]
        if len(set(ids)) < len(ids):
            raise InputError(
                f"two regions are named {max(ids, key=ids.count)}; rename one in bold.labels or bold.masks"
            )
        whole = [part for atlas in atlases for part in _members(atlas, space)]
        shares = np.concatenate([atlas.shares_within(space) for atlas in atlases])
        parts = [part[inside[part]] for part in whole]
        weights = shares / np.maximum(1, [len(part) for part in whole])
        return Regions(ids, _not_empty(np.concatenate(parts)), np.array([len(part) for part in parts]), weights)

    def means(self, blocks: Blocks, coverage: float) -> np.ndarray:
        """Return each target's mean as (rows, targets) float32. A parcel that is covered less than `coverage` is NaN.

        A voxel or vertex is covered if it varies and is finite in at least half the rows. Only those enter a mean.
        """
        if self.weights is None:
            values = np.concatenate([block[:, self.columns].astype(np.float32, copy=False) for block in blocks()])
            values[:, self.columns < 0] = np.nan
            return values
        means, assumed, covered = self._read(blocks, None)
        if not np.array_equal(assumed, covered):  # rarely, the first block does not show which are covered
            means = self._read(blocks, covered)[0]
        means[:, self._sums(covered[None])[0] * self.weights < coverage - 1e-9] = np.nan
        return means

    def index(self, size: int) -> np.ndarray:
        """Return the target at each of the space's `size` columns, or −1. Where regions overlap, the later one wins."""
        index = np.full(size, -1)
        index[self.columns] = np.repeat(np.arange(len(self.ids)), self.sizes)
        return index

    def _read(self, blocks: Blocks, assumed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means over the `assumed` members, then the masks of the assumed and of the covered members.

        By default, the members that the first block covers are assumed to be the covered ones.
        """
        low, high = np.full(len(self.columns), np.inf), np.full(len(self.columns), -np.inf)
        counts, means = np.zeros(len(self.columns), int), []
        for block in blocks():
            values = block[:, self.columns]
            known = np.isfinite(values)
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            counts += known.sum(axis=0)
            # In an image where nothing varies, only the zeros stand out as empty.
            covered = (high > low if (high > low).any() else high != 0) & (2 * counts >= max(1, counts.max()))
            assumed = covered if assumed is None else assumed
            known &= assumed
            with np.errstate(invalid="ignore"):
                means.append((self._sums(np.where(known, values, 0)) / self._sums(known)).astype(np.float32))
        assert assumed is not None
        return np.concatenate(means), assumed, covered

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Sum (rows, members) values into (rows, targets)."""
        sums, filled = np.zeros((len(values), len(self.sizes))), self.sizes > 0
        sums[:, filled] = np.add.reduceat(values, (self.sizes.cumsum() - self.sizes)[filled], axis=1, dtype=np.float64)
        return sums


def _not_empty(columns: np.ndarray) -> np.ndarray:
    if not len(columns):
        raise InputError("the atlas and masks lie wholly outside the BOLD; give them in the space of the BOLD")
    return columns


def _members(atlas: Atlas, space: Space) -> list[np.ndarray]:
    labels = atlas.on(space)
    order = labels.argsort(kind="stable")
    firsts, stops = (np.searchsorted(labels[order], list(atlas.names), side) for side in ("left", "right"))
    return [order[first:stop] for first, stop in zip(firsts, stops, strict=True)]
