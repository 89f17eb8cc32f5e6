"""Whether a map holds labels or probabilities. Its number type does not tell: percentages are whole numbers too."""

from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.study.brain.origins import words_of

LABEL_WORDS = {"dseg", "aseg", "aparc", "maxprob"}
PROBABILITY_WORDS = {"probseg", "prob", "probability", "probabilities", "probabilistic", "pve"}
ROUNDING = 0.01
FEW_LEVELS = 16  # nobody scales probabilities to a peak this low
FULL_BYTE = 255
SOLID = 0.3  # in a map of regions, at least this share of a typical level's neighbours have its value


def whole_labels(values: np.ndarray, step: float) -> np.ndarray | None:
    """Return the values as integers, or None if they are fractions. `step` is the precision of the file's values."""
    labels = np.rint(values).astype(int)
    error = np.abs(values - labels).max()
    if error <= ROUNDING:
        return labels
    # Labels that were rescaled to fill a small integer type come back up to half a step off, each as one value.
    return labels if error <= step / 2 + ROUNDING < 0.25 and len(np.unique(labels)) == len(np.unique(values)) else None


def atlas_labels(path: Path, values: np.ndarray, step: float = 0.0) -> np.ndarray:
    """Return an atlas's values, (i, j, k) or (vertices,), as integers. A map of probabilities is an error."""
    labels, words = whole_labels(values, step), _words(path)
    if labels is None or (not words & LABEL_WORDS and ("probseg" in words or _is_graded(labels) or _has_tail(labels))):
        raise InputError(
            f"{path} holds probabilities or other graded values, not labels; give the atlas's discrete version, or "
            "list a map of one region in bold.masks; if they are labels, end its name with _dseg"
        )
    return labels


def mask_of(path: Path, values: np.ndarray, step: float, has_label_table: bool) -> np.ndarray:
    """Return a mask in the shape of `values`: every label above 0, or the probabilities above half their peak."""
    anything, peak = values > 0, values > values.max() / 2
    labels, words = whole_labels(values, step), _words(path)
    if labels is None or np.array_equal(anything, peak):
        return peak
    if has_label_table or words & LABEL_WORDS:
        return labels > 0
    if words & PROBABILITY_WORDS or _is_graded(labels):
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
    """Return True for labels, False for probabilities, and None if the map could be either."""
    levels = np.unique(labels[labels > 0])
    high, low = labels > levels[-1] / 2, (labels > 0) & (labels <= levels[-1] / 2)
    is_counted = 2 * len(levels) >= levels[-1]
    is_wide, is_faint = low.sum() > 2 * high.sum(), levels[0] <= levels[-1] / 5
    if labels.ndim < 3:  # a surface's labels mostly come with a table, and its neighbours are not known
        return False if is_wide or (is_faint and not is_counted) else None
    if len(levels) > FEW_LEVELS / 2 and not _is_solid(labels):
        return False
    if len(levels) > FEW_LEVELS or is_counted:
        return True
    # A few levels. Probabilities have a tail beside their peak that is faint or wide.
    if _borders_on(high, low):
        return False if is_wide or is_faint else None
    return None if is_wide else True


def _has_tail(labels: np.ndarray) -> bool:
    """Return whether a volume is a small peak of up to 255 in a faint field that is many times its size."""
    levels, sizes = np.unique(labels[labels > 0], return_counts=True)
    if labels.ndim < 3 or not 1 < len(levels) <= FEW_LEVELS < levels[-1] <= FULL_BYTE:
        return False
    high = labels > levels[-1] / 2
    return levels[0] <= levels[-1] / 5 and sizes[0] > 4 * high.sum() and _borders_on(high, (labels > 0) & ~high)


def _is_graded(labels: np.ndarray) -> bool:
    """Return whether a volume has many thin levels that fall smoothly from its peak."""
    sizes = np.unique(labels[labels > 0], return_counts=True)[1]
    if labels.ndim < 3 or len(sizes) <= FEW_LEVELS / 2 or sizes.max() <= 2 * sizes.min():
        return False
    # Many small parcels on a coarse grid are thin too, but the high ones are not wrapped in the low ones.
    high = labels > labels.max() / 2
    if labels.max() > FULL_BYTE and _borders_on(high, labels <= 0):
        return False
    own, other = _neighbours(labels)
    return not _is_solid(labels) and np.var(own - other) < np.var(own)  # neighbours correlate above 0.5


def _borders_on(region: np.ndarray, other: np.ndarray) -> bool:
    """Return whether at least half of the voxels on a region's rim share a face with the other region."""
    from scipy.ndimage import binary_dilation

    rim = region & binary_dilation(~region)
    return bool(2 * (rim & binary_dilation(other)).sum() >= rim.sum())


def _is_solid(labels: np.ndarray) -> bool:
    own, other = _neighbours(labels)
    level = np.unique(own, return_inverse=True)[1]
    return not len(own) or bool(np.median(np.bincount(level, own == other) / np.bincount(level)) >= SOLID)


def _neighbours(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of every two voxels above 0 that share a face, each way round, as two (pairs,) arrays."""
    firsts, seconds = [], []
    for axis in range(3):
        along = np.moveaxis(labels, axis, 0)
        both = (along[1:] > 0) & (along[:-1] > 0)
        firsts.append(along[1:][both])
        seconds.append(along[:-1][both])
    return np.concatenate(firsts + seconds), np.concatenate(seconds + firsts)
