"""A fit's BOLD. Where a split divides a run, each side is prepared without the other."""

from pathlib import Path

import numpy as np

from boldcast.evaluation.layout import OUTSIDE, RunRows
from boldcast.job.fit import Fit
from boldcast.study.side import Side, confounds_by_row


def training_side(fit: Fit, run: RunRows, rows: np.ndarray) -> Side:
    """Return the BOLD of a run's training rows, given as a (rows,) mask. It depends on no test row."""
    assert run.run.bold
    if not _is_divided(run, rows):
        return Side(_prepared(fit, run), rows)
    return Side.alone(
        _prepared(fit, run), rows, fit.cohort.recipe, confounds_by_row(run.run.bold, fit.cohort.recipe, fit.store.facts)
    )


def held_out_side(fit: Fit, run: RunRows, rows: np.ndarray) -> Side:
    """Return the BOLD of a run's test or validation rows, given as a (rows,) mask.

    A block of time gets its own level, trend and scale, since the drift of a stimulus's features runs through both
    sides. Confounds stay as the whole run gave them: a block may have fewer rows than there are confounds.
    """
    are_whole_stimuli = {run.groups[at] for at in np.unique(run.owner[rows])} <= fit.tested_only
    if are_whole_stimuli or not _is_divided(run, rows):
        return Side(_prepared(fit, run), rows)
    return Side.alone(_prepared(fit, run), rows, fit.cohort.recipe, None)


def _prepared(fit: Fit, run: RunRows) -> Path:
    return fit.cohort.subjects[run.run.subject].bold[run.run].path


def _is_divided(run: RunRows, rows: np.ndarray) -> bool:
    return bool(((run.owner != OUTSIDE) & ~rows).any())
