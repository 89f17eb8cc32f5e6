"""The rows that one fit trains on, chooses by and is tested on."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Gap(NamedTuple):
    """The training rows that are lost by keeping a distance from the held-out rows."""

    rows: int  # that lie within it
    out_of: int  # that could otherwise be learnt from
    is_waived: bool = False

    @property
    def share(self) -> float:
        """The share of the rows to learn from that lie within the gap."""
        return self.rows / max(1, self.out_of)


NO_GAP = Gap(0, 0)


@dataclass(frozen=True, eq=False)
class Holdout:
    """Two (rows,) masks: the rows that are held out, and those that remain to learn from."""

    held: np.ndarray
    rest: np.ndarray
    gap: Gap = NO_GAP

    @property
    def is_usable(self) -> bool:
        """Whether each side has at least two rows."""
        return self.held.sum() >= 2 and self.rest.sum() >= 2


@dataclass(frozen=True, eq=False)
class Partition:
    """One fold of a split, as (rows,) masks over a layout."""

    train: np.ndarray
    test: np.ndarray
    validation: Holdout | None  # stops training
    inner_folds: tuple[Holdout, ...]  # choose penalties
    gap: Gap  # around the test rows
    removed_groups: list[str]  # taken out of training because the test sessions have them too
    is_by_run: bool  # the test stimuli were taken in their order of presentation, and not by name

    @cached_property
    def key(self) -> str:
        """A hash of all the masks."""
        holdouts = filter(None, [self.validation, *self.inner_folds])
        masks = [self.train, self.test, *(mask for each in holdouts for mask in (each.held, each.rest))]
        return hashlib.sha256(np.packbits(masks).tobytes()).hexdigest()
