"""A run's raw BOLD as rows × targets, from an array or a brain image."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from boldcast.errors import InputError
from boldcast.store.buckets.path import as_path
from boldcast.store.facts import NO_FACTS, Facts
from boldcast.store.files import is_listed
from boldcast.study.arrays import Series, check_size, numbered, outline_of, read_series
from boldcast.study.brain.origins import entity, template_of
from boldcast.study.brain.space import FSAVERAGE, FSAVERAGE5_VERTICES, NATIVE, SCANNER, Space
from boldcast.study.clock import BoldSource
from boldcast.study.formats.bids_files import Tree, confounds_beside, mask_beside
from boldcast.study.names import name_difference, order_of
from boldcast.study.recipe import BoldRecipe

# nibabel is imported only for a study that has images or an atlas.
if TYPE_CHECKING:
    from boldcast.study.brain.atlases import Atlas
    from boldcast.study.brain.geometry import Geometry
    from boldcast.study.brain.regions import Regions

NAMED_ARRAY = re.compile(r"(.+\.(?:h5|hdf5|hf5|mat)):(.+)", re.I)
HEMISPHERES = re.compile(r"(.+\.gii)\s*[+,;]\s*(.+\.gii)", re.I)


@dataclass(frozen=True)
class Header:
    """What is known of a run's BOLD without reading all its values."""

    rows: int
    columns: int
    tr: float | None = None
    could_be_transposed: bool = False  # true for an array whose columns have no names
    space: Space = Space()  # noqa: RUF009  it is frozen
    names: tuple[str, ...] = ()  # the columns' names, if the file has any
    sample: bytes | None = None  # see `Outline.sample`

    def agrees_with(self, tr: float) -> bool:
        """Return whether the header has this TR or none. It may be rounded to float32, or be in milliseconds."""
        return not self.tr or min(abs(self.tr - tr), abs(self.tr / 1000 - tr)) < 1e-3


def bold_source(text: str, folder: Path, confounds: Path | None = None) -> BoldSource:
    """Parse `FILE`, `FILE:ARRAY` or `LEFT.gii + RIGHT.gii`, and find fMRIPrep's confounds and mask beside an image."""
    paths, key = [folder / as_path(text).expanduser()], None
    if not is_listed(paths[0]):
        if match := NAMED_ARRAY.fullmatch(text):
            paths, key = [folder / as_path(match[1]).expanduser()], match[2]
        elif match := HEMISPHERES.fullmatch(text):
            paths = [folder / as_path(side).expanduser() for side in match.groups()]
    source = BoldSource(tuple(paths), key, confounds)
    if not source.is_image:
        return source
    mask = mask_beside(paths[0], tree := Tree(paths[0].parent))
    confounds = confounds or confounds_beside(paths[0], tree)
    return replace(source, confounds=confounds, brain_mask=mask if mask and mask.exists() else None)


def read_header(source: BoldSource, assume_same_space: bool = False, facts: Facts = NO_FACTS) -> Header:
    """Read the shape, TR, space and column names of a run's BOLD."""
    if not source.is_image:
        outline = outline_of(source.paths[0], source.key, facts).without_times()
        space = _array_space(source, outline.columns)
        return Header(
            outline.rows, outline.columns, None, not outline.names, space, tuple(outline.names), outline.sample
        )
    from boldcast.study.brain.images import open_image

    image = open_image(source.paths, assume_same_space)
    columns = len(image.names) or image.space.size
    check_size(source, image.rows, columns // 8)  # an image is read in blocks, and most of it is not brain
    return Header(image.rows, columns, image.tr, False, _with_native_template(image.space, source), tuple(image.names))


def raw_blocks(source: BoldSource) -> Iterator[np.ndarray]:
    """Yield a run's stored values in consecutive blocks of (volumes, columns)."""
    if not source.is_image:
        yield read_series(source.paths[0], source.key).without_times().values
        return
    from boldcast.study.brain.images import open_image, reading

    with reading(source):
        yield from open_image(source.paths, assume_same_space=True).blocks()


def read_raw(source: BoldSource, recipe: BoldRecipe) -> Series:
    """Read a run's targets as uncleaned (volumes, targets), in the space and column order that it was paired with."""
    if not source.is_image:
        return from_array(read_series(source.paths[0], source.key).without_times(), source, recipe)
    from boldcast.study.brain.images import open_image, reading

    image = open_image(source.paths, recipe.assume_same_space)
    if image.names:
        with reading(source):
            return from_array(Series(next(image.blocks()), image.names), source, recipe)
    own = _with_native_template(image.space, source)
    regions, space = _regions(own, source, recipe)
    if space is not own:
        regions = replace(regions, columns=own.same_columns(space, regions.columns))
    with reading(source):
        return Series(regions.means(image.blocks, recipe.coverage), regions.ids)


def from_array(series: Series, source: BoldSource, recipe: BoldRecipe) -> Series:
    """Take the recipe's targets from a (volumes, columns) array, and return (volumes, targets) with their ids."""
    values, names = series
    if source.columns and list(source.columns) != names:
        if (order := order_of(names, source.columns)) is None:
            raise InputError(f"{source} {name_difference(names, source.columns)}; give it the same columns as the rest")
        values, names = values[:, order], list(source.columns)
    width, is_unnamed = len(names), names == numbered(len(names))
    if not recipe.files:
        return Series(values, numbered(width, 1) if source.atlas and is_unnamed else names)
    if (space := _array_space(source, width)).kind != "table":
        regions, _ = _regions(space, source, recipe)
        return Series(regions.means(lambda: [values], recipe.coverage), regions.ids)
    atlas, columns = _parcels_of_table(width, () if is_unnamed else tuple(names), source, recipe)
    ids = [
        recipe.labels.get(label) or (atlas.names[label] if is_unnamed else names[column])
        for label, column in zip(atlas.names, columns, strict=True)
    ]
    return Series(values[:, columns], ids)


def check_fit(source: BoldSource, recipe: BoldRecipe, header: Header, atlases: list[Atlas]) -> None:
    """Raise an InputError if the atlas and masks, as `read_regions` returns them, do not suit this BOLD."""
    if header.space.kind == "table":
        _parcels_of_table(header.columns, header.names, source, recipe)
    else:
        for atlas in atlases:
            atlas.require_fit(header.space, source, recipe.assume_same_space)


def read_regions(recipe: BoldRecipe) -> list[Atlas]:
    """Read the recipe's atlas with its chosen labels, then each of its masks, and last its `within` mask."""
    from boldcast.study.brain.atlases import read_atlas, read_mask

    assume_same_space = recipe.assume_same_space
    atlases = [read_atlas(recipe.atlas, assume_same_space)] if recipe.atlas else []
    atlases = [atlas.only(recipe.labels) for atlas in atlases] if recipe.labels else atlases
    atlases += [read_mask(path, assume_same_space).only({1: name}) for name, path in recipe.masks.items()]
    return [*atlases, read_mask(recipe.within, assume_same_space)] if recipe.within else atlases


def count_targets(source: BoldSource, recipe: BoldRecipe, header: Header) -> int:
    """Count a run's targets without reading its values. An atlas that does not suit the run is an error."""
    if header.space.kind != "table" and (source.is_image or recipe.files):
        return len(_regions(header.space, source, recipe)[0].ids)
    if recipe.files:
        return len(_parcels_of_table(header.columns, header.names, source, recipe)[1])
    return header.columns


def geometry_of(source: BoldSource, recipe: BoldRecipe, facts: Facts = NO_FACTS) -> Geometry | None:
    """Return where the targets of `read_raw` lie in the brain, or None if that is not known."""
    header = read_header(source, recipe.assume_same_space, facts)
    has_hint = any(path and path.exists() for path in (source.atlas, source.mask))
    if not (source.is_image or recipe.files or header.space.kind != "table" or has_hint):
        return None
    from boldcast.study.brain.atlases import read_atlas, read_mask
    from boldcast.study.brain.geometry import Geometry
    from boldcast.study.brain.grids import grid_of
    from boldcast.study.brain.images import open_image
    from boldcast.study.brain.regions import Regions

    if header.space.kind != "table":
        regions, space = _regions(header.space, source, recipe)
        return Geometry(grid_of(space), regions.index(space.size))
    if recipe.files:
        atlas, _ = _parcels_of_table(header.columns, source.columns or header.names, source, recipe)
        regions = Regions.parcels(atlas.space, [atlas], np.ones(atlas.space.size, bool))
        return Geometry(grid_of(atlas.space), regions.index(atlas.space.size))
    if source.is_image:  # parcellated CIFTI
        return Geometry(open_image(source.paths).grid, np.array(order_of(source.columns or header.names, header.names)))
    if source.atlas:  # column c is label c + 1
        atlas = read_atlas([source.atlas])
        return Geometry(grid_of(atlas.space), np.where(atlas.labels <= header.columns, atlas.labels - 1, -1))
    assert source.mask
    mask = read_mask(source.mask)
    inside = mask.labels.reshape(mask.space.shape).T > 0  # pycortex counts its voxels with x changing fastest
    index = np.where(inside, inside.cumsum().reshape(inside.shape) - 1, -1).T.ravel()
    return Geometry(grid_of(mask.space), index) if inside.sum() == header.columns else None


def _array_space(source: BoldSource, columns: int) -> Space:
    if columns != 2 * FSAVERAGE5_VERTICES or source.is_native:
        return _with_native_template(Space(), source)
    template, subject = template_of(source.paths[0], is_volume=False, stated=FSAVERAGE)
    return Space.surface(dict.fromkeys("LR", FSAVERAGE5_VERTICES), template, subject)


def _with_native_template(space: Space, source: BoldSource) -> Space:
    """Mark a space as the subject's own if the dataset says so and the file names no template."""
    if source.is_native and space.template in ("", SCANNER):
        return space.model_copy(update={"template": NATIVE, "subject": entity(source.paths[0].name, "sub")})
    return space


def _regions(own: Space, source: BoldSource, recipe: BoldRecipe) -> tuple[Regions, Space]:
    """Return the targets and the space that their columns refer to, which for voxels or vertices is the paired one."""
    from boldcast.study.brain.atlases import read_mask
    from boldcast.study.brain.regions import Regions

    atlases = read_regions(recipe)
    if not recipe.within and (mask := source.brain_mask if recipe.has_parcels else source.is_image and source.mask):
        atlases.append(read_mask(mask))
    for atlas in atlases:
        atlas.require_fit(own, source, recipe.assume_same_space)
    space = source.space if source.space and source.space.kind == own.kind and not recipe.has_parcels else own
    inside = atlases.pop().on(space) > 0 if recipe.within or mask else np.ones(space.size, bool)
    return Regions.parcels(space, atlases, inside) if recipe.has_parcels else Regions.points(space, inside), space


def _parcels_of_table(
    width: int, names: tuple[str, ...], source: BoldSource, recipe: BoldRecipe
) -> tuple[Atlas, list[int]]:
    """Return the atlas with the labels to take, and their columns, for BOLD that has a column for each parcel."""
    from boldcast.study.brain.atlases import read_atlas
    from boldcast.study.brain.parcel_tables import parcel_columns

    if recipe.masks or recipe.within:
        raise InputError(f"{source} is an array, which cannot be masked; give brain images, or remove the masks")
    whole = read_atlas(recipe.atlas, recipe.assume_same_space)
    chosen = whole.only(recipe.labels)  # refuses a label that the atlas lacks
    columns = parcel_columns(source, width, names, whole, recipe.labels, recipe.assume_same_space)
    if lacking := [label for label in recipe.labels if label not in columns]:
        raise InputError(f"bold.labels: {source} has no column for label {lacking[0]}, which is empty; leave it out")
    if not recipe.labels:
        chosen = replace(whole, names={label: whole.names.get(label, str(label)) for label in sorted(columns)})
    return chosen, [columns[label] for label in chosen.names]
