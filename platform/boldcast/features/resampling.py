"""The weights with which words, which come at their own times, enter the steps of a feature."""

from typing import Literal, NamedTuple

import numpy as np

from boldcast.features.series import Steps
from boldcast.study.clock import ticks
from boldcast.study.words import Words

WordPool = Literal["mean", "sum", "lanczos"]

LOBES = 3  # on each side of the Lanczos filter's centre, as in LeBel et al. (2023)


class WordWeights(NamedTuple):
    """The words that reach some steps, and what each adds to them."""

    words: np.ndarray  # (words,), places in the transcript
    steps: np.ndarray  # (words, steps that one word reaches), counted from the first of the steps
    weights: np.ndarray  # of the same shape


def word_weights(words: Words, steps: Steps, pool: WordPool) -> WordWeights:
    """Weigh each word by 1 in the step in which it ends or, with `lanczos`, by the filter in the steps around it.

    The filter is sinc(d) · sinc(d / 3) for |d| < 3, where d is the number of steps from a step's centre to the word's
    midpoint. A word's weights do not depend on which other steps are asked for, so shards agree at their borders.
    """
    if pool == "lanczos":
        places = (words.onsets + words.offsets)[:, None] / (2 * steps.length) - 0.5  # step k's centre is at k
        reached = np.floor(places).astype(int) + np.arange(1 - LOBES, 1 + LOBES)
        weights = np.sinc(reached - places) * np.sinc((reached - places) / LOBES)
        reached -= steps.first
    else:
        borders = ticks(np.append(steps.starts[:1], steps.ends))
        reached = np.searchsorted(borders, ticks(words.offsets), side="right")[:, None] - 1
        weights = np.ones(reached.shape)
    is_inside = (reached >= 0) & (reached < len(steps))
    kept = np.flatnonzero(is_inside.any(axis=1))
    return WordWeights(kept, (reached * is_inside)[kept], (weights * is_inside)[kept])
