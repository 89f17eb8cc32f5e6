"""The grids that maps are painted on and saved in: voxels, vertices or CIFTI's grayordinates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from boldcast.store.files import atomic
from boldcast.study.brain.space import FSAVERAGE5_VERTICES, MNI, Space

STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}


@dataclass(frozen=True, eq=False)
class Volume:
    """A grid of voxels, which is saved as NIfTI."""

    shape: tuple[int, ...]
    affine: np.ndarray
    is_mni: bool

    def image(self, values: np.ndarray) -> nibabel.Nifti1Image:
        """Return (voxels,) values as a NIfTI image."""
        image = nibabel.Nifti1Image(values.reshape(self.shape).astype(np.float32), self.affine)
        image.set_sform(self.affine, "mni" if self.is_mni else "aligned")
        return image

    def save(self, values: np.ndarray, stem: Path) -> list[Path]:
        """Write (voxels,) values to `<stem>.nii.gz`, and return that path in a list."""
        return [_write(self.image(values), stem, ".nii.gz")]


@dataclass(frozen=True)
class Surface:
    """A grid of the left hemisphere's vertices and then the right's. A lone hemisphere's side may be blank."""

    hemispheres: tuple[tuple[str, int], ...] = (("L", FSAVERAGE5_VERTICES), ("R", FSAVERAGE5_VERTICES))
    template: str = ""

    def by_hemisphere(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Split (vertices, ...) values into those of each hemisphere."""
        sides, counts = zip(*self.hemispheres, strict=True)
        return dict(zip(sides, np.split(values, np.cumsum(counts)[:-1]), strict=True))

    def save(self, values: np.ndarray, stem: Path) -> list[Path]:
        """Write (vertices,) or (vertices, rows) values to a GIFTI file for each hemisphere, and return the paths."""
        paths = []
        for side, part in self.by_hemisphere(values.astype(np.float32)).items():
            said = {"AnatomicalStructurePrimary": STRUCTURES.get(side), "Space": self.template}
            about = nibabel.gifti.GiftiMetaData({key: value for key, value in said.items() if value})
            image = nibabel.GiftiImage(
                meta=about, darrays=list(map(nibabel.gifti.GiftiDataArray, np.atleast_2d(part.T)))
            )
            paths.append(_write(image, stem, f"_hemi-{side}.func.gii" if side else ".func.gii"))
        return paths


@dataclass(frozen=True, eq=False)
class Cifti:
    """A grid of CIFTI grayordinates or parcels."""

    axis: Any  # nibabel's BrainModelAxis or ParcelsAxis

    @property
    def is_dense(self) -> bool:
        """Whether the columns are grayordinates, as opposed to parcels."""
        return isinstance(self.axis, nibabel.cifti2.BrainModelAxis)

    def save(self, values: np.ndarray, stem: Path) -> list[Path]:
        """Write (columns,) values to a `.dscalar.nii` or `.pscalar.nii` file, and return that path in a list."""
        axes = nibabel.cifti2.ScalarAxis([stem.name]), self.axis
        image = nibabel.Cifti2Image(values[None].astype(np.float32), axes)
        image.nifti_header.set_intent("ConnDenseScalar" if self.is_dense else "ConnParcelScalr")
        return [_write(image, stem, ".dscalar.nii" if self.is_dense else ".pscalar.nii")]


Grid = Volume | Surface | Cifti


def grid_of(space: Space) -> Grid:
    """Return the grid of a volume's, a surface's or a dense CIFTI image's space."""
    if space.kind == "volume":
        is_adult = not space.template.startswith(("MNIPediatric", "MNIInfant"))
        return Volume(space.shape, np.array(space.affine), space.template.startswith(MNI) and is_adult)
    if space.kind == "surface":
        return Surface(tuple((part.name, part.mesh) for part in space.parts), space.template)
    models = [
        nibabel.cifti2.BrainModelAxis.from_surface(part.indices, part.mesh, part.name)
        if part.mesh
        else nibabel.cifti2.BrainModelAxis(
            part.name,
            voxel=np.transpose(np.unravel_index(part.indices, space.shape, order="F")),
            affine=np.array(space.affine),
            volume_shape=space.shape,
        )
        for part in space.parts
    ]
    return Cifti(sum(models[1:], models[0]))


def _write(image: Any, stem: Path, ending: str) -> Path:
    with atomic(path := stem.with_name(stem.name + ending), ending) as scratch:
        image.to_filename(scratch)
    return path
