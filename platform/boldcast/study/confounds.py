"""A run's nuisance regressors and censored volumes, from a table such as fMRIPrep writes."""

from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, some, suggest
from boldcast.study.arrays import read_series
from boldcast.study.recipe import BoldRecipe

MOTION = [f"{move}_{axis}" for move in ("trans", "rot") for axis in "xyz"]
EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")
SIMPLE = [*(name + expansion for name in MOTION for expansion in EXPANSIONS), "csf", "white_matter"]  # and the cosines
DISPLACEMENT = "framewise_displacement"


def read_confounds(path: Path, recipe: BoldRecipe, rows: int) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the (rows, regressors) confounds that the recipe names, or None, and a (rows,) mask of censored rows."""
    values, names = read_series(path)
    if len(values) != rows:
        raise InputError(f"{path} has {len(values)} rows, but its BOLD has {rows}; give the table of the same run")
    columns = {name.lower(): column for name, column in zip(names, np.asarray(values, float).T, strict=True)}

    def matching(pattern: str, is_required: bool = True) -> list[str]:
        found = [name for name in columns if fnmatchcase(name, pattern.lower())]
        if is_required and not found:
            raise InputError(
                f"{path} has no column {pattern}; set bold.confounds to its own: {suggest(pattern, columns)}"
            )
        return found

    chosen = []
    for pattern in ["simple"] if recipe.confounds is None else recipe.confounds:
        if pattern == "simple":
            chosen += [matching(name)[0] for name in SIMPLE] + matching("cosine*", is_required=False)
        else:
            chosen += matching(pattern)
    censored = np.zeros(rows, bool)
    for name in matching("non_steady_state_outlier*", is_required=False):
        censored |= columns[name] > 0
    if recipe.censor:
        censored |= columns[matching(DISPLACEMENT)[0]] > recipe.censor
    chosen = list(dict.fromkeys(chosen))
    if not chosen:
        return None, censored
    if len(chosen) + 3 > (~censored).sum():
        raise InputError(
            f"{path}: {len(chosen)} confounds would leave nothing of {(~censored).sum()} volumes; name fewer in "
            "bold.confounds, or leave the run out"
        )
    nuisance = np.column_stack([columns[name] for name in chosen])
    nuisance[0] = np.where(np.isnan(nuisance[0]), nuisance[1], nuisance[0])  # a derivative has no first value
    if (lacking := ~np.isfinite(nuisance[~censored]).all(axis=0)).any():
        raise InputError(f"{path}: {some(np.array(chosen)[lacking])} has missing values; fill them, or leave it out")
    return nuisance, censored
