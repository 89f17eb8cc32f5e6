"""The rows of a run that lie on one side of a split, prepared as if the run had no others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldcast.store.facts import Facts
from boldcast.study.bold_files import read_header
from boldcast.study.clock import BoldSource
from boldcast.study.confounds import read_confounds
from boldcast.study.recipe import FEWEST_ROWS, BoldRecipe

NEGLIGIBLE = 1e-5  # of the values' size; what is left of them after the regression is then rounding


@dataclass(frozen=True, eq=False)
class Side:
    """Preparing a run subtracts a mix of some regressors, and rescales. Doing both again on a part of its rows leaves
    just what preparing that part alone would, so the raw BOLD need not be read.
    """

    path: Path  # of the run, prepared as a whole
    rows: np.ndarray  # bool
    basis: np.ndarray | None = None  # (own rows, regressors), orthonormal; None to take the rows as they are
    standardize: bool = True

    @staticmethod
    def alone(path: Path, rows: np.ndarray, recipe: BoldRecipe, confounds: np.ndarray | None) -> "Side":
        """`confounds` has a row for each row of the run."""
        from scipy.linalg import orth

        if not (recipe.detrend or recipe.standardize or confounds is not None):
            return Side(path, rows)
        at = np.flatnonzero(rows)
        columns = np.column_stack([at * float(recipe.detrend), *([] if confounds is None else [confounds[at]])])
        columns = columns[:, np.ptp(columns, axis=0) > 0]
        scaled = (columns - columns.mean(axis=0)) / columns.std(axis=0)
        return Side(path, rows, orth(np.column_stack([np.ones(len(at)), scaled])), recipe.standardize)

    @property
    def emptied_rows(self) -> int:
        """All of its rows if it has about as many regressors, and otherwise none."""
        return 0 if self.basis is None or len(self.basis) > self.basis.shape[1] + 1 else len(self.basis)

    def load(self, targets: slice = slice(None)) -> np.ndarray:
        """(own rows, targets). A target of which nothing is left on this side stays at its mean."""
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
        """These (own rows, targets), with their mean and scale but without what was regressed out of the side."""
        if self.basis is None:
            return values
        return (self._residuals(values) + values.mean(axis=0, dtype=np.float64)).astype(np.float32)

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        assert self.basis is not None
        shifted = values.astype(np.float64) - values[:1]  # so that a constant leaves exactly nothing
        return shifted - self.basis @ (self.basis.T @ shifted)


def confounds_by_row(source: BoldSource, recipe: BoldRecipe, facts: Facts) -> np.ndarray | None:
    """(prepared rows, regressors): those that were regressed out of the run."""
    if not source.confounds:
        return None
    nuisance, _ = read_confounds(source.confounds, recipe, read_header(source, recipe.assume_same_space, facts).rows)
    if nuisance is None:
        return None
    rows = len(nuisance) // recipe.average
    return nuisance[: rows * recipe.average].reshape(rows, recipe.average, -1).mean(axis=1)
