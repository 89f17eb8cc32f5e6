"""Cutting training rows into examples of consecutive ones."""

import numpy as np


def cut_stretches(items: np.ndarray, clock: np.ndarray, length: int, shift: int) -> np.ndarray:
    """Arrange (rows,) `items` as (stretches, length), padded with −1.

    A stretch ends wherever the (rows,) `clock` does not advance by one. The first stretch after each such break is
    `shift` short, which moves the cuts from one epoch to the next.
    """
    position = np.arange(len(items))
    opens_spell = np.append(True, np.abs(np.diff(clock) - 1) > 1e-4)
    in_spell = position - np.maximum.accumulate(position * opens_spell)
    opens = opens_spell | ((in_spell + shift) % length == 0)
    stretches = np.full((opens.sum(), length), -1)
    stretches[opens.cumsum() - 1, position - np.maximum.accumulate(position * opens)] = items
    return stretches
