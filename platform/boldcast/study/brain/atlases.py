"""Atlases and masks, and the label that each gives to the columns of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import nibabel
import numpy as np

from boldcast.errors import InputError, some
from boldcast.store.keys import fingerprint
from boldcast.study.brain.images import Image, open_image, reading, stated_side, stated_template, surface_space
from boldcast.study.brain.labels import atlas_labels, mask_of
from boldcast.study.brain.origins import label_table_beside, left_first, side_of_labels, sidecars_beside
from boldcast.study.brain.space import INDIVIDUAL, Space
from boldcast.study.tables import read_table

NEARLY_ALL = 0.9  # if an atlas has this share of the labels from 1 up, those that it lacks are empty parcels


@dataclass(frozen=True, eq=False)
class Atlas:
    """An integer label for each column of a space. A mask is an atlas whose only label is 1."""

    source: str
    space: Space
    labels: np.ndarray  # (columns,), with 0 for no label
    names: dict[int, str]  # the name of every label, including the empty ones
    table: dict[int, str] = field(default_factory=dict)  # the names that the atlas, or a table beside it, gives

    def require_fit(self, space: Space, bold: object, assume_same_space: bool) -> None:
        """Raise an InputError if the BOLD is in another space. `bold` names it in the message."""
        if space.kind == "table" or self.space.kind == "table":
            raise InputError(f"{self.source} and {bold} are not both images of voxels or vertices; give dense ones")
        if conflict := self.space.conflict(space, assume_same_space):
            raise InputError(conflict.message(self.source, bold, _remedy(self.space, space)))

    def on(self, space: Space) -> np.ndarray:
        """Return the label at each of another space's columns, as (space.size,)."""
        return np.append(self.labels, 0)[self.space.columns_at(space)]

    def shares_within(self, space: Space) -> np.ndarray:
        """Return, for each label in `names`, the share of its voxels or vertices that another space includes."""
        labelled = np.flatnonzero(self.labels > 0)
        labels, is_within = self.labels[labelled], space.columns_at(self.space, labelled) >= 0
        known, position = np.unique(labels, return_inverse=True)
        shares = dict(zip(known.tolist(), np.bincount(position, is_within) / np.bincount(position), strict=True))
        return np.array([shares.get(label, 0.0) for label in self.names])

    def only(self, chosen: Mapping[int, str | None]) -> Atlas:
        """Return the atlas with only these labels, in this order, renamed where a name is given."""
        if unknown := [label for label in chosen if label not in self.names]:
            raise InputError(f"bold.labels: {self.source} has no label {some(unknown)}; it has {some(self.names)}")
        return replace(self, names={label: name or self.names[label] for label, name in chosen.items()})


def _remedy(atlas: Space, bold: Space) -> str:
    if atlas.kind != bold.kind or not (atlas.template and bold.template) or atlas.template == bold.template:
        return "give an atlas or mask in the space of the BOLD, with `hemi-L` or `hemi-R` in a surface file's name"
    warp = "warp it into that space (as with antsApplyTransforms)" if bold.kind == "volume" else "resample it"
    if bold.template not in INDIVIDUAL:
        warp = f"give its {bold.template} version, as TemplateFlow has for the common atlases, or {warp}"
    if atlas.template in INDIVIDUAL:
        return warp
    return f"{warp}, or take the BOLD in {atlas.template} (fMRIPrep's --output-spaces, and study.space)"


def read_atlas(paths: Sequence[Path], assume_same_space: bool = False) -> Atlas:
    """Read an atlas from one image, or from an `.annot` or GIFTI file for each hemisphere."""
    files = [file for path in paths for file in (path, label_table_beside(path), *sidecars_beside(path)) if file]
    return _read_atlas(tuple(paths), assume_same_space, tuple(map(fingerprint, files)))


@lru_cache(4)
def _read_atlas(paths: tuple[Path, ...], assume_same_space: bool, fingerprints: tuple[str, ...]) -> Atlas:
    """Read an atlas once for all runs and subjects. The fingerprints renew it when any of its files changes."""
    with reading(some(paths)):
        if all(path.suffix.lower() in (".annot", ".gii") for path in paths):
            return _surface_atlas(paths, assume_same_space)
        image = open_image(paths)
        if image.rows > 1 and image.space.kind == "volume":
            raise InputError(f"{paths[0]} is not one image of whole-number labels; give the atlas's discrete version")
        labels = atlas_labels(paths[0], _first_map(image), image.step).ravel()
        table = image.label_names or _table_beside(paths[0])
        return Atlas(some(paths), image.space, labels, _names(labels, image.label_names), table)


def read_mask(path: Path, assume_same_space: bool = False) -> Atlas:
    """Read one map as a mask. Probabilities are cut at half their peak, and a map of labels includes them all."""
    image = open_image([path], assume_same_space)
    if image.rows > 1:
        raise InputError(
            f"{path} holds {image.rows} maps, and a mask is one; save each as a file of its own (as with fslsplit), or "
            "give the atlas's discrete version as bold.atlas"
        )
    with reading(path):
        inside = mask_of(path, _first_map(image), image.step, bool(image.label_names) or ".label." in path.name)
    return Atlas(str(path), image.space, inside.ravel().astype(np.int8), {1: path.name})


def _first_map(image: Image) -> np.ndarray:
    values = np.nan_to_num(next(image.blocks())[0].astype(float), posinf=0, neginf=0)
    return values.reshape(image.space.shape) if image.space.kind == "volume" else values


def _table_beside(path: Path) -> dict[int, str]:
    if not (beside := label_table_beside(path)):
        return {}
    table = read_table(beside, [], ["index", "name", "label"])
    names = table.names("name" if "name" in table else "label")
    return {
        int(label): name for label, name in zip(table.text("index"), names, strict=True) if label.isdigit() and name
    }


def _surface_atlas(paths: Sequence[Path], assume_same_space: bool) -> Atlas:
    read = {path: _hemisphere_labels(path) for path in paths}
    stated = {
        path: stated_side(about) or side_of_labels(_names(labels, table).values())
        for path, (labels, table, about) in read.items()
    }
    files = left_first(stated, len(paths), assume_same_space)
    sides = {side: read[path][0] for side, path in files.items()}
    tables = [_names(*read[path][:2]) for path in files.values()]
    shift = 0
    if len(sides) == 2:
        left, right = (set(labels[labels > 0].tolist()) for labels in sides.values())
        if left & right:  # each side counts from 1
            shift, shared = max(tables[0]), set(tables[0].values()) & set(tables[1].values())
            tables = [
                {label + step: f"{side}_{name}" if name in shared else name for label, name in table.items()}
                for side, table, step in zip(sides, tables, (0, shift), strict=True)
            ]
    parts = [np.where(labels > 0, labels + step, 0) for labels, step in zip(sides.values(), (0, shift), strict=False)]
    halves = {side: (path, len(sides[side]), stated_template(read[path][2])) for side, path in files.items()}
    names = dict(sorted((tables[0] | tables[-1]).items()))
    table = names if all(table for _, table, _ in read.values()) else {}
    return Atlas(some(files.values()), surface_space(halves, assume_same_space), np.concatenate(parts), names, table)


def _hemisphere_labels(path: Path) -> tuple[np.ndarray, dict[int, str], dict[str, str]]:
    """Return the (vertices,) labels, their names, and the file's metadata."""
    if path.suffix.lower() == ".annot":
        labels, _, names = nibabel.freesurfer.read_annot(path)
        return labels.astype(int), dict(enumerate(name.decode() for name in names)), {}
    image = nibabel.GiftiImage.from_filename(path)
    labels = atlas_labels(path, np.nan_to_num(image.darrays[0].data))
    return labels, image.labeltable.get_labels_as_dict(), {**image.meta, **image.darrays[0].meta}


def _names(labels: np.ndarray, table: dict[int, str]) -> dict[int, str]:
    found = np.unique(labels[labels > 0]).tolist()
    if not found:
        raise ValueError("it has no label above 0")
    if len(found) >= NEARLY_ALL * found[-1]:
        found = list(range(1, found[-1] + 1))
    names = [table.get(label) or str(label) for label in found]
    return dict(zip(found, names if len(set(names)) == len(names) else map(str, found), strict=True))
