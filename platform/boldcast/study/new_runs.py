"""Reading a new run into the targets of a decoder that is already fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boldcast.errors import InputError
from boldcast.study.bold import clean
from boldcast.study.bold_files import Header, read_header, read_raw
from boldcast.study.brain.space import INDIVIDUAL, SCANNER, Space
from boldcast.study.clock import BoldSource
from boldcast.study.names import name_difference, only_count, order_of
from boldcast.study.recipe import BoldRecipe


def read_new_run(
    source: BoldSource, recipe: BoldRecipe, tr: float, targets: Sequence[str], space: Space | None = None
) -> np.ndarray:
    """Read a run as unstandardised (volumes, targets), with an image's confounds removed as they were in training.

    `space` is the space of the model's targets. Without it, voxels and vertices can only be paired by their indices.
    """
    header = read_header(source, recipe.assume_same_space)
    if not header.agrees_with(tr):
        raise InputError(f"the model was fitted at a TR of {tr:g} s, but {source} has {header.tr or 0:g} s")
    if space and (conflict := header.space.column_conflict(space, recipe.assume_same_space)):
        remedy = "give the run in that space"
        if conflict.can_be_assumed:
            remedy += ", or, if they do line up, fit the model with `bold.assume_same_space: true`"
        raise InputError(conflict._replace(can_be_assumed=False).message(source, "the model's BOLD", remedy))
    if "coverage" not in recipe.model_fields_set:
        # A model stored before `coverage` existed learnt from every voxel, and may have paired two MNI templates.
        is_common = header.space.template not in {*INDIVIDUAL} - {SCANNER}
        recipe = recipe.model_copy(update={"coverage": 0.0, "assume_same_space": is_common})
        source = replace(source, brain_mask=None)
    holds_targets = header.space.kind == "table" and _holds_targets(header, recipe, targets)
    values, names = read_raw(replace(source, space=space), BoldRecipe() if holds_targets else recipe)
    if source.is_image:
        values = clean(values, source, recipe.model_copy(update={"standardize": False, "average": 1}))
    values = values[:, _columns(source, names, targets, is_placed=header.space.kind != "table")]
    if space and space.kind == header.space.kind not in ("table", "surface"):  # a mesh is always whole
        share = np.mean(header.space.same_columns(space, space.columns_of(targets)) >= 0)
        if share < recipe.coverage:
            raise InputError(f"{source} has only {share:.0%} of the model's voxels or vertices; give the whole image")
    return values


def _holds_targets(header: Header, recipe: BoldRecipe, targets: Sequence[str]) -> bool:
    """Return whether a table holds the model's targets themselves, and not all the parcels they were chosen from."""
    if header.columns != len(targets):
        return False
    if order_of(header.names, targets) or recipe.masks or not recipe.atlas:
        return True
    return not header.names and list(recipe.labels) == sorted(recipe.labels)


def _columns(source: BoldSource, names: Sequence[str], targets: Sequence[str], is_placed: bool) -> list[int]:
    """Find each target's column by name, or by position if the names on either side only count."""
    position = {name: column for column, name in enumerate(names)}
    if is_placed and position.keys() >= set(targets):
        return [position[target] for target in targets]
    if order := order_of(names, targets):
        return order
    is_anonymous = only_count(names) or (only_count(targets) and not (is_placed and "_" in names[0]))
    if len(names) == len(targets) and is_anonymous:
        return list(range(len(names)))
    if only_count(names):
        raise InputError(f"{source} has {len(names)} columns; the model needs (rows, {len(targets)})")
    raise InputError(
        f"{source} {name_difference(names, targets)}, unlike the BOLD that the model was fitted on; give the same "
        "targets, in any order"
    )
