"""Whether a map holds labels or probabilities. Its number type does not tell: percentages are whole numbers too."""

from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.study.brain.origins import words_of

LABEL_WORDS = {"dseg", "aseg", "aparc", "maxprob"}
PROBABILITY_WORDS = {"probseg", "prob", "probability", "probabilities", "probabilistic", "pve"}
ROUNDING = 0.01
FEW_LEVELS = 16  # nobody scales probabilities to a peak this low
SOLID = 0.3  # of a typical level's neighbours share its value, if the levels are regions


def whole_labels(values: np.ndarray, step: float) -> np.ndarray | None:
    """The values as integers, or None if they are fractions. `step` is the precision that the file has kept."""
    labels = np.rint(values).astype(int)
    error = np.abs(values - labels).max()
    if error <= ROUNDING:
        return labels
    # Labels that were rescaled to fill a small integer type come back up to half a step off, each as one value.
    return labels if error <= step / 2 + ROUNDING < 0.25 and len(np.unique(labels)) == len(np.unique(values)) else None


def atlas_labels(path: Path, values: np.ndarray, step: float = 0.0) -> np.ndarray:
    """The whole numbers of an atlas, in the shape of `values`, which is three-dimensional for a volume."""
    labels, words = whole_labels(values, step), _words(path)
    if labels is None or (not words & LABEL_WORDS and ("probseg" in words or _is_graded(labels))):
        raise InputError(
            f"{path} holds probabilities or other graded values, not labels; give the atlas's discrete version, or "
            "list a map of one region in bold.masks"
        )
    return labels


def mask_of(path: Path, values: np.ndarray, step: float, has_label_table: bool) -> np.ndarray:
    """Which values are in a mask: all the labels above 0, or the probabilities above half their peak."""
    anything, peak = values > 0, values > values.max() / 2
    labels, words = whole_labels(values, step), _words(path)
    if labels is None or np.array_equal(anything, peak):
        return peak
    if has_label_table or words & LABEL_WORDS:
        return labels > 0
    if words & PROBABILITY_WORDS:
        return peak
    if labels.max() <= FEW_LEVELS or (answer := _are_regions(labels)):
        return labels > 0
    if answer is None:
        raise InputError(
            f"{path} has whole numbers up to {labels.max()}, which could be labels or scaled probabilities; save it as "
            "0 and 1, or end its name with _dseg to take every label, or with _probseg to cut it at half its peak"
        )
    return peak


def _words(path: Path) -> set[str]:
    return {word.lower() for word in words_of(path)}


def _are_regions(labels: np.ndarray) -> bool | None:
    """True for labels, False for probabilities, and None if the map could be either."""
    levels = np.unique(labels[labels > 0])
    high, low = labels > levels[-1] / 2, (labels > 0) & (labels <= levels[-1] / 2)
    is_counted = 2 * len(levels) >= levels[-1]
    if labels.ndim < 3:  # a surface's labels come with a table, and its neighbours are not known
        return None if is_counted and levels[-1] not in range(90, 256) else False
    if len(levels) > FEW_LEVELS / 2 and not _is_solid(labels):
        return False
    if len(levels) > FEW_LEVELS or is_counted:
        return True
    # A few levels. Probabilities have a tail beside their peak that is faint or wide.
    rim = high & _beside(~high)
    is_beside = (rim & _beside(low)).sum() >= rim.sum() / 2
    is_wide, is_faint = low.sum() > 2 * high.sum(), levels[0] <= levels[-1] / 5
    if is_beside:
        return False if is_wide or is_faint else None
    return None if is_wide else True


def _is_graded(labels: np.ndarray) -> bool:
    """Whether a volume has many thin levels that fall smoothly from its peak to its edge."""
    if labels.ndim < 3 or len(np.unique(labels)) <= FEW_LEVELS / 2:
        return False
    high = labels > labels.max() / 2
    if (high & _beside(labels <= 0, beyond=True)).sum() > (high & _beside(~high, beyond=True)).sum() / 2:
        return False
    own, other = _neighbours(labels)
    return not _is_solid(labels) and np.var(own - other) < np.var(own)  # neighbours correlate above 0.5


def _is_solid(labels: np.ndarray) -> bool:
    own, other = _neighbours(labels)
    level = np.unique(own, return_inverse=True)[1]
    return not len(own) or bool(np.median(np.bincount(level, own == other) / np.bincount(level)) >= SOLID)


def _neighbours(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values of every two voxels above 0 that share a face, each way round."""
    firsts, seconds = [], []
    for axis in range(3):
        along = np.moveaxis(labels, axis, 0)
        both = (along[1:] > 0) & (along[:-1] > 0)
        firsts.append(along[1:][both])
        seconds.append(along[:-1][both])
    return np.concatenate(firsts + seconds), np.concatenate(seconds + firsts)


def _beside(region: np.ndarray, beyond: bool = False) -> np.ndarray:
    """The region and the voxels that share a face with it. With `beyond`, it includes all outside the image."""
    from scipy.ndimage import binary_dilation

    return binary_dilation(region, border_value=beyond)
