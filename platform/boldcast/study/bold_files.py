"""A run's raw BOLD as rows × targets, from an array or a brain image."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boldcast.errors import InputError
from boldcast.study.arrays import Series, check_size, numbered, outline_of, read_series
from boldcast.study.clock import BoldSource
from boldcast.study.formats.bids_files import confounds_beside
from boldcast.study.recipe import BoldRecipe

# nibabel is imported only for a study that has images or an atlas.
if TYPE_CHECKING:
    from boldcast.study.brain.atlases import Atlas, Regions
    from boldcast.study.brain.geometry import Geometry
    from boldcast.study.brain.grids import Grid

FSAVERAGE5_COLUMNS = 20_484
NAMED_ARRAY = re.compile(r"(.+\.(?:h5|hdf5|hf5|mat)):(.+)", re.I)
HEMISPHERES = re.compile(r"(.+\.gii)\s*[+,;]\s*(.+\.gii)", re.I)


@dataclass(frozen=True)
class Header:
    rows: int
    columns: int
    tr: float | None = None
    could_be_transposed: bool = False  # an array whose columns have no names

    def agrees_with(self, tr: float) -> bool:
        """A header holds its TR as float32, and some programs write milliseconds where it says seconds."""
        return not self.tr or min(abs(self.tr - tr), abs(self.tr / 1000 - tr)) < 1e-3


def bold_source(text: str, folder: Path, confounds: Path | None = None) -> BoldSource:
    """From FILE, from FILE:ARRAY for a file that holds several, or from LEFT + RIGHT for two hemispheres."""
    paths, key = [folder / Path(text).expanduser()], None
    if not os.path.lexists(paths[0]):
        if match := NAMED_ARRAY.fullmatch(text):
            paths, key = [folder / Path(match[1]).expanduser()], match[2]
        elif match := HEMISPHERES.fullmatch(text):
            paths = [folder / Path(side).expanduser() for side in match.groups()]
    source = BoldSource(tuple(paths), key, confounds)
    return replace(source, confounds=confounds_beside(paths[0])) if source.is_image and not confounds else source


def read_header(source: BoldSource) -> Header:
    if not source.is_image:
        rows, columns, names = outline_of(source.paths[0], source.key)
        return Header(rows, columns, None, not names)
    from boldcast.study.brain.images import open_image

    image = open_image(source.paths)
    check_size(source, image.rows, image.grid.size // 8)  # an image is read in blocks, and most of it is not brain
    return Header(image.rows, image.grid.size, image.tr)


def read_raw(source: BoldSource, recipe: BoldRecipe) -> Series:
    if not source.is_image:
        return from_array(read_series(source.paths[0], source.key), source, recipe)
    from boldcast.study.brain.images import open_image, reading

    image = open_image(source.paths)
    regions = _regions(image.grid, source, recipe)
    with reading(source):
        return Series(np.concatenate([regions.means(block) for block in image.blocks()]), regions.ids)


def from_array(series: Series, source: BoldSource, recipe: BoldRecipe) -> Series:
    values, names = series
    width, is_unnamed = len(names), names == numbered(len(names))
    if not recipe.files:
        return Series(values, numbered(width, 1)) if source.atlas and is_unnamed else series
    if grid := _array_grid(width):
        regions = _regions(grid, source, recipe)
        return Series(regions.means(values), regions.ids)
    whole, chosen = _atlas_of_columns(width, source, recipe)
    columns = [list(whole.names).index(label) for label in chosen.names]
    ids = [
        recipe.labels.get(label) or (chosen.names[label] if is_unnamed else names[column])
        for label, column in zip(chosen.names, columns, strict=True)
    ]
    return Series(values[:, columns], ids)


def count_targets(source: BoldSource, recipe: BoldRecipe, header: Header) -> int:
    """Without reading the BOLD. An atlas that does not suit it is an error."""
    if source.is_image or recipe.files:
        return _locate(source, recipe, header)[0]
    return header.columns


def geometry_of(source: BoldSource, recipe: BoldRecipe) -> "Geometry | None":
    header = read_header(source)
    hints = [source.atlas, source.mask]
    if source.is_image or recipe.files or header.columns == FSAVERAGE5_COLUMNS or any(p and p.exists() for p in hints):
        return _locate(source, recipe, header)[1]
    return None


def _locate(source: BoldSource, recipe: BoldRecipe, header: Header) -> tuple[int, "Geometry | None"]:
    """The number of targets, and where they are."""
    from boldcast.study.brain.atlases import Regions, read_atlas, read_mask
    from boldcast.study.brain.geometry import Geometry
    from boldcast.study.brain.images import open_image

    grid = open_image(source.paths).grid if source.is_image else _array_grid(header.columns)
    if grid:
        regions = _regions(grid, source, recipe)
    elif recipe.files:
        grid = (atlas := _atlas_of_columns(header.columns, source, recipe)[1]).grid
        regions = Regions.of(grid, atlas, {}, None)
    elif source.atlas:  # column c is label c + 1
        atlas = read_atlas([source.atlas])
        return header.columns, Geometry(atlas.grid, np.where(atlas.labels <= header.columns, atlas.labels - 1, -1))
    else:  # pycortex counts the voxels of its mask with x changing fastest
        assert source.mask
        grid = open_image([source.mask]).grid
        inside = read_mask(source.mask, grid).reshape(getattr(grid, "shape", -1)).T
        index = np.where(inside, inside.cumsum().reshape(inside.shape) - 1, -1).T.ravel()
        return header.columns, Geometry(grid, index) if inside.sum() == header.columns else None
    return len(regions.ids), Geometry(grid, regions.index())


def _array_grid(columns: int) -> "Grid | None":
    from boldcast.study.brain.grids import Surface

    return Surface() if columns == FSAVERAGE5_COLUMNS else None


def _atlases(recipe: BoldRecipe) -> tuple["Atlas", "Atlas"]:
    """The whole atlas, and the labels that are chosen of it."""
    from boldcast.study.brain.atlases import read_atlas

    whole = read_atlas(recipe.atlas)
    return whole, whole.only(recipe.labels) if recipe.labels else whole


def _regions(grid: "Grid", source: BoldSource, recipe: BoldRecipe) -> "Regions":
    from boldcast.study.brain.atlases import Regions

    within: Path | None = recipe.within or (None if recipe.files else source.mask)
    return Regions.of(grid, _atlases(recipe)[1] if recipe.atlas else None, recipe.masks, within)


def _atlas_of_columns(columns: int, source: BoldSource, recipe: BoldRecipe) -> tuple["Atlas", "Atlas"]:
    """For an array that has a column for each of the atlas's labels, in their order."""
    if recipe.masks or recipe.within:
        raise InputError(f"{source} is an array, which cannot be masked; give brain images, or remove the masks")
    whole, chosen = _atlases(recipe)
    if columns not in (len(whole.names), len(chosen.names)):
        raise InputError(
            f"{source} has {columns} columns, but {whole.source} has {len(whole.names)} labels; give the atlas that "
            "it was made with"
        )
    return whole if columns == len(whole.names) else chosen, chosen
