"""The rows of a run that lie on one side of a split, prepared as if the run had no others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldcast.store.facts import Facts
from boldcast.study.bold_files import read_header
from boldcast.study.clock import BoldSource
from boldcast.study.confounds import read_confounds
from boldcast.study.recipe import FEWEST_ROWS, BoldRecipe, zscored_regressors

NEGLIGIBLE = 1e-5  # a residual below this share of the values' size is only rounding error


@dataclass(frozen=True, eq=False)
class Side:
    """The training rows or the held-out rows of one run's BOLD.

    Preparing a run regresses out some columns and rescales the rest. Doing both again on some of its rows gives exactly
    what preparing only those rows would, so the raw BOLD need not be read again.
    """

    path: Path  # the prepared BOLD of the whole run
    rows: np.ndarray  # (run's rows,) bool, true on this side
    basis: np.ndarray | None = None  # (side's rows, regressors), orthonormal; None to take the rows as they are
    standardize: bool = True

    @staticmethod
    def alone(path: Path, rows: np.ndarray, recipe: BoldRecipe, confounds: np.ndarray | None) -> Side:
        """Make a side that is prepared again without the run's other rows. `confounds` is (run's rows, regressors)."""
        from scipy.linalg import orth

        if not (recipe.detrend or recipe.standardize or confounds is not None):
            return Side(path, rows)
        at = np.flatnonzero(rows)
        columns = np.column_stack([at * float(recipe.detrend), *([] if confounds is None else [confounds[at]])])
        return Side(
            path, rows, orth(np.column_stack([np.ones(len(at)), zscored_regressors(columns)])), recipe.standardize
        )

    @property
    def emptied_rows(self) -> int:
        """How many rows the regression leaves nothing of: all if there are about as many regressors, or else 0."""
        return 0 if self.basis is None or len(self.basis) > self.basis.shape[1] + 1 else len(self.basis)

    def load(self, targets: slice = slice(None)) -> np.ndarray:
        """Return the BOLD as (side's rows, targets). A target with no variation left on this side is constant."""
        values = np.load(self.path, mmap_mode="r")[slice(None) if self.rows.all() else self.rows, targets]
        if self.basis is None:
            return values
        if not self.standardize:
            return self.without_regressors(values)
        size = np.abs(values).max(axis=0)
        values = self._residuals(values)
        spread = values.std(axis=0)
        is_left = (spread > NEGLIGIBLE * size) & (len(values) >= FEWEST_ROWS)
        return (values / np.where(is_left, spread, np.inf)).astype(np.float32)

    def without_regressors(self, values: np.ndarray) -> np.ndarray:
        """Regress the side's regressors out of (side's rows, targets) values, without centring or rescaling them."""
        if self.basis is None:
            return values
        return (self._residuals(values) + values.mean(axis=0, dtype=np.float64)).astype(np.float32)

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        assert self.basis is not None
        shifted = values.astype(np.float64) - values[:1]  # so that a constant leaves exactly nothing
        return shifted - self.basis @ (self.basis.T @ shifted)


def confounds_by_row(source: BoldSource, recipe: BoldRecipe, facts: Facts) -> np.ndarray | None:
    """Return the confounds that were regressed out of a run, as (prepared rows, regressors), or None."""
    if not source.confounds:
        return None
    nuisance, _ = read_confounds(source.confounds, recipe, read_header(source, recipe.assume_same_space, facts).rows)
    if nuisance is None:
        return None
    rows = len(nuisance) // recipe.average
    return nuisance[: rows * recipe.average].reshape(rows, recipe.average, -1).mean(axis=1)
