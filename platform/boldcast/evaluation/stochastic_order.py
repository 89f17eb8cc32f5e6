"""The Almost Stochastic Order test of Dror, Shlomov and Reichart (2019), on the grid that deepsig integrates over."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from boldcast.evaluation.intervals import CONFIDENCE

RESAMPLES = 1000
LEVELS = np.arange(0.005, 1, 0.005)


def epsilon_matrix(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Compare each pair of samples of scores, as (samples, samples).

    Entry [i, j] is an upper bound on how far i is from always scoring higher than j: 0 if it does, 1 for the reverse.
    """
    random = np.random.default_rng(0)
    levels = [np.ceil(len(scores) * LEVELS).astype(int) - 1 for scores in samples]
    resampled = [np.sort([scores, *random.choice(scores, (RESAMPLES, len(scores)))]) for scores in samples]
    epsilon = np.ones((len(samples), len(samples)))
    for one, other in combinations(range(len(samples)), 2):
        # Both quantile functions are steps, so few of the levels differ.
        steps, step = np.unique([levels[one], levels[other]], axis=1, return_inverse=True)
        gaps = resampled[one][:, steps[0]] - resampled[other][:, steps[1]]
        epsilon[one, other], epsilon[other, one] = _bound(gaps, step), _bound(-gaps, step)
    return epsilon


def _bound(gaps: np.ndarray, step: np.ndarray) -> float:
    """Row 0 of `gaps` is the scores' own, and the others are resampled. `step` is each level's column."""
    distance = np.square(gaps) @ np.bincount(step)
    violation = np.square(np.minimum(gaps, 0)) @ np.bincount(step[1:], minlength=gaps.shape[1])
    ratios = np.divide(violation, distance, out=np.full(len(gaps), 0.5), where=distance > 0)
    return float(np.clip(ratios[0] + ndtri(CONFIDENCE) * ratios[1:].std(), 0, 1))
