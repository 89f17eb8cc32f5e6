"""Atlases and masks, brought onto the grid of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from scipy.sparse import csr_array

from boldcast.errors import InputError, some
from boldcast.storage import fingerprint
from boldcast.study.brain.grids import Cifti, Grid, Surface, Volume
from boldcast.study.brain.images import left_first, open_image, reading

NEARLY_ALL = 0.9  # of the labels from 1 up; the few that such an atlas lacks are empty parcels


@dataclass(frozen=True, eq=False)
class Atlas:
    source: str
    grid: Grid
    labels: np.ndarray  # of each column; 0 is none
    names: dict[int, str]  # of every label, the empty ones too

    def on(self, grid: Grid) -> np.ndarray:
        """The label of each of another grid's columns."""
        own = self.grid
        if isinstance(own, Volume) and isinstance(grid, Volume):
            if own.shape == grid.shape and np.allclose(own.affine, grid.affine, atol=1e-3):
                return self.labels
            from nilearn.image import resample_img

            return (
                resample_img(own.image(self.labels), grid.affine, grid.shape, "nearest").get_fdata().astype(int).ravel()
            )
        if isinstance(own, Cifti) and isinstance(grid, Cifti) and own.is_dense and grid.is_dense:
            known = dict(zip(own.places(), self.labels.tolist(), strict=True))
            return np.array([known.get(place, 0) for place in grid.places()])
        if isinstance(own, Surface) and isinstance(grid, Surface):
            sides = own.by_hemisphere(self.labels)
            if own.size == grid.size and len(sides) == len(grid.hemispheres) == 1:
                return self.labels
            if all(len(sides.get(side, ())) == vertices for side, vertices in grid.hemispheres):
                return np.concatenate([sides[side] for side, _ in grid.hemispheres])
        raise InputError(
            f"{self.source} is a {_describe(own)}, but the BOLD is a {_describe(grid)}; give an atlas or mask in the "
            "space of the BOLD"
        )

    def only(self, chosen: Mapping[int, str | None]) -> "Atlas":
        """These labels in this order, renamed where a name is given."""
        if unknown := [label for label in chosen if label not in self.names]:
            raise InputError(f"bold.labels: {self.source} has no label {some(unknown)}; it has {some(self.names)}")
        return Atlas(self.source, self.grid, self.labels, {n: name or self.names[n] for n, name in chosen.items()})


def _describe(grid: Grid) -> str:
    return f"{type(grid).__name__.lower()} of {grid.size:,} points"


def read_atlas(paths: Sequence[Path]) -> Atlas:
    return _read_atlas(tuple(paths), tuple(map(fingerprint, paths)))


@lru_cache(4)
def _read_atlas(paths: tuple[Path, ...], fingerprints: tuple[str, ...]) -> Atlas:
    """Every run and subject asks for it."""
    with reading(some(paths)):
        if all(path.suffix.lower() in (".annot", ".gii") for path in paths):
            return _surface_atlas(left_first(paths))
        image = open_image(paths)
        values = np.nan_to_num(next(image.blocks())[0])
        labels = np.rint(values).astype(int)
        if np.abs(values - labels).max() > 0.01 or (image.rows > 1 and isinstance(image.grid, Volume)):
            raise InputError(f"{paths[0]} is not one image of whole-number labels; give the atlas's discrete version")
        table = _cifti_names(nibabel.load(paths[0])) if isinstance(image.grid, Cifti) else {}
        return Atlas(some(paths), image.grid, labels, _names(labels, table))


def read_mask(path: Path, grid: Grid) -> np.ndarray:
    """Which of the grid's columns are in the mask. A map of probabilities is cut at half its peak."""
    image = open_image([path])
    with reading(path):
        values = np.nan_to_num(next(image.blocks())[0])
    inside = values > (0 if np.array_equal(values, np.rint(values)) else values.max() / 2)
    return Atlas(str(path), image.grid, inside.astype(int), {}).on(grid) > 0


def _cifti_names(image: Any) -> dict[int, str]:
    axis = image.header.get_axis(0)
    return {int(label): name for label, (name, _) in axis.label[0].items()} if hasattr(axis, "label") else {}


def _surface_atlas(paths: dict[str, Path]) -> Atlas:
    sides = {side: _hemisphere_labels(path) for side, path in paths.items()}
    tables = [_names(labels, table) for labels, table in sides.values()]
    shift = 0
    if len(sides) == 2:
        left, right = (set(labels[labels > 0].tolist()) for labels, _ in sides.values())
        if left & right:  # each side counts from 1
            shift, shared = max(tables[0]), set(tables[0].values()) & set(tables[1].values())
            tables = [
                {label + step: f"{side}_{name}" if name in shared else name for label, name in table.items()}
                for side, table, step in zip(sides, tables, (0, shift), strict=True)
            ]
    parts = [
        np.where(labels > 0, labels + step, 0) for (labels, _), step in zip(sides.values(), (0, shift), strict=False)
    ]
    grid = Surface(tuple((side, len(labels)) for side, (labels, _) in sides.items()))
    return Atlas(some(paths.values()), grid, np.concatenate(parts), dict(sorted((tables[0] | tables[-1]).items())))


def _hemisphere_labels(path: Path) -> tuple[np.ndarray, dict[int, str]]:
    if path.suffix.lower() == ".annot":
        labels, _, names = nibabel.freesurfer.read_annot(path)
        return labels.astype(int), dict(enumerate(name.decode() for name in names))
    image = nibabel.GiftiImage.from_filename(path)
    return image.darrays[0].data.astype(int), image.labeltable.get_labels_as_dict()


def _names(labels: np.ndarray, table: dict[int, str]) -> dict[int, str]:
    found = np.unique(labels[labels > 0]).tolist()
    if not found:
        raise ValueError("it has no label above 0")
    if len(found) >= NEARLY_ALL * found[-1]:
        found = list(range(1, found[-1] + 1))
    names = [table.get(label) or str(label) for label in found]
    return dict(zip(found, names if len(set(names)) == len(names) else map(str, found), strict=True))


@dataclass(frozen=True, eq=False)
class Regions:
    """Targets that are each the mean of some of a grid's columns."""

    ids: list[str]
    members: csr_array  # (targets, columns)

    @staticmethod
    def of(grid: Grid, atlas: Atlas | None, masks: Mapping[str, Path], within: Path | None) -> "Regions":
        """The atlas's parcels and then the masks; with neither, each column alone. Only columns `within` count."""
        inside = read_mask(within, grid) if within else np.ones(grid.size, bool)
        if atlas or masks:
            ids = [*(atlas.names.values() if atlas else ()), *masks]
            parts = _parcels(atlas, grid) if atlas else []
            parts += [np.flatnonzero(read_mask(path, grid)) for path in masks.values()]
            parts = [part[inside[part]] for part in parts]
            columns, borders = np.concatenate(parts), np.cumsum([0, *map(len, parts)])
        else:
            columns = np.flatnonzero(inside)
            ids, borders = grid.ids(columns), np.arange(len(columns) + 1)
        if not len(columns):
            raise InputError("the atlas and masks lie wholly outside the BOLD; give them in the space of the BOLD")
        if len(set(ids)) < len(ids):
            raise InputError(
                f"two regions are named {max(ids, key=ids.count)}; rename one in bold.labels or bold.masks"
            )
        return Regions(ids, csr_array((np.ones(len(columns)), columns, borders), (len(ids), grid.size)))

    def means(self, block: np.ndarray) -> np.ndarray:
        """(rows, targets) float32. NaN columns are left out of a mean, and a region with no other is NaN."""
        values = block[:, self.members.indices]
        sizes = np.diff(self.members.indptr)
        if (sizes == 1).all():
            return values.astype(np.float32, copy=False)
        known, firsts = np.isfinite(values), self.members.indptr[:-1][sizes > 0]
        means = np.full((len(block), len(sizes)), np.nan, np.float32)
        with np.errstate(invalid="ignore"):
            sums = np.add.reduceat(np.where(known, values, 0), firsts, axis=1, dtype=np.float64)
            means[:, sizes > 0] = sums / np.add.reduceat(known, firsts, axis=1, dtype=np.int64)
        return means

    def index(self) -> np.ndarray:
        """Each column's target, or −1. Where regions overlap, the later one shows."""
        index = np.full(self.members.shape[1], -1)
        index[self.members.indices] = np.repeat(np.arange(len(self.ids)), np.diff(self.members.indptr))
        return index


def _parcels(atlas: Atlas, grid: Grid) -> list[np.ndarray]:
    labels = atlas.on(grid)
    order = labels.argsort(kind="stable")
    firsts, stops = (np.searchsorted(labels[order], list(atlas.names), side) for side in ("left", "right"))
    return [order[first:stop] for first, stop in zip(firsts, stops, strict=True)]
