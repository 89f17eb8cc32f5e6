"""Where a subject's targets lie, for painting a value per target back onto the brain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel
import numpy as np

from boldcast.study.brain.grids import Grid, Surface, Volume
from boldcast.study.brain.images import open_image
from boldcast.study.brain.origins import XFORM_MNI
from boldcast.study.brain.space import FSAVERAGE, FSAVERAGE5_VERTICES, FSAVERAGE_SIZES


@dataclass(frozen=True, eq=False)
class Geometry:
    """A grid of voxels or vertices, and the target that each of them belongs to."""

    grid: Grid
    index: np.ndarray  # (grid's columns,), the target at each, or −1

    def paint(self, values: np.ndarray) -> np.ndarray:
        """Spread (targets,) values over the grid's columns, with NaN where there is no target."""
        return np.append(values, np.nan)[self.index]

    def save(self, stem: Path) -> list[Path]:
        """Write an image that numbers the targets from 1, and return its files."""
        return self.grid.save(self.index + 1, stem)

    @staticmethod
    def load(paths: Sequence[Path]) -> Geometry:
        """Read the files that `save` wrote. They are named after a subject, so their names do not tell their space."""
        image = open_image(paths, assume_same_space=True)
        grid = image.grid
        if isinstance(grid, Volume):
            grid = replace(grid, is_mni=nibabel.Nifti1Image.from_filename(paths[0]).header["sform_code"] == XFORM_MNI)
        return Geometry(grid, next(image.blocks())[0].astype(int) - 1)

    def on_cortex(self) -> np.ndarray | None:
        """Return the target at each fsaverage5 vertex, left then right, or None if the grid cannot be mapped there."""
        if isinstance(self.grid, Surface):
            sides = self.grid.by_hemisphere(self.index)
            fits = all(side and len(index) in FSAVERAGE_SIZES for side, index in sides.items())
            if not fits or self.grid.template not in ("", FSAVERAGE):  # fsLR and onavg have meshes of these sizes too
                return None
            blank = np.full(FSAVERAGE5_VERTICES, -1)
            return np.concatenate([sides.get(side, blank)[:FSAVERAGE5_VERTICES] for side in "LR"])
        if not (isinstance(self.grid, Volume) and self.grid.is_mni):
            return None
        from nibabel.affines import apply_affine
        from nilearn.datasets import load_fsaverage

        meshes = load_fsaverage("fsaverage5")
        pial, white = (
            np.vstack([part.coordinates for part in meshes[name].parts.values()]) for name in ("pial", "white_matter")
        )
        volume, found = np.pad(self.index.reshape(self.grid.shape), 1, constant_values=-1), np.full(len(pial), -1)
        for depth in (0.5, 0.25, 0.75, 0, 1):  # from the middle of the cortex outwards, until a target is met
            voxels = np.rint(apply_affine(np.linalg.inv(self.grid.affine), pial + depth * (white - pial))).astype(int)
            found = np.where(found < 0, volume[tuple((voxels + 1).clip(0, np.array(volume.shape) - 1).T)], found)
        return found if (found >= 0).any() else None
