"""What the columns of a brain image stand for: voxels, vertices or CIFTI's grayordinates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from boldcast import storage

FSAVERAGE5_VERTICES = 10_242  # of one hemisphere
STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}


@dataclass(frozen=True, eq=False)
class Volume:
    shape: tuple[int, ...]
    affine: np.ndarray
    is_mni: bool

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def ids(self, columns: np.ndarray) -> list[str]:
        return [f"{i}_{j}_{k}" for i, j, k in np.transpose(np.unravel_index(columns, self.shape)).tolist()]

    def image(self, values: np.ndarray) -> nibabel.Nifti1Image:
        image = nibabel.Nifti1Image(values.reshape(self.shape).astype(np.float32), self.affine)
        image.set_sform(self.affine, "mni" if self.is_mni else "aligned")
        return image

    def save(self, values: np.ndarray, stem: Path) -> list[Path]:
        return [_write(self.image(values), stem, ".nii.gz")]


@dataclass(frozen=True)
class Surface:
    """The left hemisphere's vertices, then the right's. A lone file may not say which it is."""

    hemispheres: tuple[tuple[str, int], ...] = (("L", FSAVERAGE5_VERTICES), ("R", FSAVERAGE5_VERTICES))

    @property
    def size(self) -> int:
        return sum(vertices for _, vertices in self.hemispheres)

    def ids(self, columns: np.ndarray) -> list[str]:
        return list(map(str, columns.tolist()))

    def by_hemisphere(self, values: np.ndarray) -> dict[str, np.ndarray]:
        sides, counts = zip(*self.hemispheres, strict=True)
        return dict(zip(sides, np.split(values, np.cumsum(counts)[:-1]), strict=True))

    def save(self, values: np.ndarray, stem: Path) -> list[Path]:
        """`values` is (vertices,) or, for a time series, (vertices, rows)."""
        paths = []
        for side, part in self.by_hemisphere(values.astype(np.float32)).items():
            about = nibabel.gifti.GiftiMetaData({"AnatomicalStructurePrimary": STRUCTURES[side]} if side else {})
            image = nibabel.GiftiImage(
                meta=about, darrays=list(map(nibabel.gifti.GiftiDataArray, np.atleast_2d(part.T)))
            )
            paths.append(_write(image, stem, f"_hemi-{side}.func.gii" if side else ".func.gii"))
        return paths


@dataclass(frozen=True, eq=False)
class Cifti:
    axis: Any  # of brain models, or of parcels

    @property
    def size(self) -> int:
        return len(self.axis)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.axis, nibabel.cifti2.BrainModelAxis)

    def ids(self, columns: np.ndarray) -> list[str]:
        return list(map(str, (columns if self.is_dense else self.axis.name[columns]).tolist()))

    def places(self) -> list[tuple]:
        """What each grayordinate is, whichever of them a file includes."""
        return list(zip(self.axis.name, self.axis.vertex.tolist(), *self.axis.voxel.T.tolist(), strict=True))

    def save(self, values: np.ndarray, stem: Path) -> list[Path]:
        axes = nibabel.cifti2.ScalarAxis([stem.name]), self.axis
        image = nibabel.Cifti2Image(values[None].astype(np.float32), axes)
        image.nifti_header.set_intent("ConnDenseScalar" if self.is_dense else "ConnParcelScalr")
        return [_write(image, stem, ".dscalar.nii" if self.is_dense else ".pscalar.nii")]


Grid = Volume | Surface | Cifti


def _write(image: Any, stem: Path, ending: str) -> Path:
    with storage.atomic(path := stem.with_name(stem.name + ending), ending) as scratch:
        image.to_filename(scratch)
    return path
