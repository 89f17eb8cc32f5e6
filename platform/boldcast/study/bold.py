"""Prepares each run's BOLD once, and caches it as float32 with its target ids."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.store.files import read_json, write_array, write_json
from boldcast.store.home import Store
from boldcast.store.keys import key_of
from boldcast.study import arrays
from boldcast.study.bold_files import read_raw
from boldcast.study.brain.origins import label_table_beside, named_sides
from boldcast.study.clock import BoldSource
from boldcast.study.confounds import read_confounds
from boldcast.study.recipe import BoldRecipe

VERSION = 3
SIGNED_TARGETS = 64


@dataclass(frozen=True, eq=False)
class PreparedBold:
    """One run's cleaned BOLD in the store, with its targets' ids and which of its targets and rows have values."""

    path: Path
    targets: list[str]
    usable_targets: np.ndarray  # (targets,) bool
    usable_rows: np.ndarray  # (rows,) bool
    uncovered: tuple[int, ...] = ()  # the columns of the parcels that the BOLD covers too little of
    signature: str = ""  # a hash that is equal for copies of one recording; blank if nothing varies

    def load(self) -> np.ndarray:
        """Return the BOLD as a read-only memory map of (rows, targets) float32."""
        return np.load(self.path, mmap_mode="r")


def cache_path(source: BoldSource, recipe: BoldRecipe, store: Store) -> Path:
    """Return where the store keeps a run's prepared BOLD. This is the one definition of its key."""
    tables = filter(None, map(label_table_beside, recipe.atlas))
    files = [(store.facts.content_key(path), path.suffix.lower()) for path in (*source.files, *recipe.files, *tables)]
    options = {name: value for name, value in recipe.keyed().items() if name not in ("atlas", "masks", "within")}
    orders = [list(recipe.labels), list(recipe.masks), len(recipe.atlas), source.key, bool(source.atlas)]
    # Which hemisphere a file is, and whether a mask holds labels, can depend on its name.
    names = [named_sides(source.paths), [path.name for path in recipe.files]]
    pairing = [source.space and source.space.model_dump(mode="json"), source.columns]
    key = key_of(VERSION, arrays.VERSION, files, options, orders, names, pairing)
    return store.path("bold", f"{key}.npy")


def find_prepared(source: BoldSource, recipe: BoldRecipe, store: Store) -> PreparedBold | None:
    """Return a run's prepared BOLD from the store, or None if it is missing or damaged."""
    path = cache_path(source, recipe, store)
    try:
        summary = read_json(path.with_suffix(".json"))
        if path.stat().st_size != summary["bytes"]:
            return None
        targets = _targets(path.with_name(summary["targets"]))
    except FileNotFoundError, ValueError:
        return None
    usable_targets, usable_rows = np.ones(len(targets), bool), np.ones(summary["rows"], bool)
    usable_targets[summary["unusable_targets"]] = usable_rows[summary["unusable_rows"]] = False
    return PreparedBold(path, targets, usable_targets, usable_rows, tuple(summary["uncovered"]), summary["signature"])


def prepare_bold(source: BoldSource, recipe: BoldRecipe, store: Store) -> PreparedBold:
    """Read, clean and store a run's BOLD, unless the store already has it."""
    if found := find_prepared(source, recipe, store):
        return found
    raw, targets = read_raw(source, recipe)
    prepared, path = clean(raw, source, recipe), cache_path(source, recipe, store)
    write_array(path, prepared)
    finite = np.isfinite(prepared)
    usable_targets, usable_rows = finite.any(axis=0), finite.any(axis=1)
    write_json(names := path.with_name(f"{key_of(targets)}.targets"), targets)
    uncovered = np.flatnonzero(np.isnan(raw).all(axis=0)).tolist() if recipe.has_parcels else []
    signature = _signature(raw, usable_targets)
    summary = {
        "rows": len(prepared),
        "bytes": path.stat().st_size,
        "targets": names.name,
        "unusable_targets": np.flatnonzero(~usable_targets).tolist(),
        "unusable_rows": np.flatnonzero(~usable_rows).tolist(),
        "uncovered": uncovered,
        "signature": signature,
    }
    write_json(path.with_suffix(".json"), summary)
    return PreparedBold(path, _targets(names), usable_targets, usable_rows, tuple(uncovered), signature)


def _signature(raw: np.ndarray, usable: np.ndarray) -> str:
    """Hash the raw values of some of the targets that vary."""
    columns = np.flatnonzero(usable)
    sample = raw[:, columns[:: len(columns) // SIGNED_TARGETS + 1]].astype(np.float32)
    return hashlib.sha256(sample.tobytes()).hexdigest()[:24] if sample.size else ""


def clean(raw: np.ndarray, source: BoldSource, recipe: BoldRecipe) -> np.ndarray:
    """Apply the recipe, with the run's own confounds and censoring, to raw (volumes, targets) BOLD."""
    check_confounds(source, recipe)
    return recipe.apply(raw, *(read_confounds(source.confounds, recipe, len(raw)) if source.confounds else ()))


def check_confounds(source: BoldSource, recipe: BoldRecipe) -> None:
    """Raise an InputError if the recipe needs a table of confounds and the run has none."""
    if (recipe.confounds or recipe.censor) and not source.confounds:
        raise InputError(
            f"{source} has no table of confounds, which bold.confounds and bold.censor need; put fMRIPrep's beside "
            "it, or name one in the confounds column of runs.tsv"
        )


@lru_cache(16)
def _targets(path: Path) -> list[str]:
    """Read a list of ids once for all the runs that share it. The file is named by its content, so it cannot change."""
    return read_json(path)
