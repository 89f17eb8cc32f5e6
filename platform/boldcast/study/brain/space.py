"""The space of an image, atlas, mask or run. Every pairing of two of them goes through `Space`."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from boldcast.options import Options

Kind = Literal["volume", "surface", "CIFTI image", "table"]
Ranges = tuple[tuple[int, int], ...]

FSAVERAGE = "fsaverage"
FSAVERAGE5_VERTICES = 10_242  # in one hemisphere
FSAVERAGE_SIZES = (FSAVERAGE5_VERTICES, 40_962, 163_842)  # each finer mesh starts with the vertices of the coarser
MNI = "MNI"  # an MNI template, without saying which
NATIVE = "native"  # one subject's own space, without saying which of that subject's images
SCANNER = "scanner"  # claimed only by a header; registration programs write it for a study's own template too.
INDIVIDUAL = (NATIVE, SCANNER, "T1w", "T2w", "boldref", "ACPC")
SIDES = {"L": "left", "R": "right", "": "unnamed"}
SAME_VOXEL = 0.1  # two voxels are the same if their centres are within this share of a voxel's width
OVERRIDE = "if they do line up, set `bold.assume_same_space: true`"


class Part(NamedTuple):
    """One hemisphere of a surface, or one structure of a CIFTI image. Its columns are consecutive."""

    name: str  # a hemisphere (L, R or blank) or a CIFTI structure
    mesh: int  # how many vertices the whole mesh has; 0 for voxels
    ranges: Ranges  # (first, stop) of its vertices, or of its voxels' numbers with i changing fastest

    @staticmethod
    def of(name: str, mesh: int, indices: np.ndarray) -> Part:
        """Make a part from the (columns,) numbers of its vertices or voxels."""
        breaks = np.flatnonzero(np.diff(indices) != 1) + 1
        firsts, lasts = indices[np.r_[0, breaks]], indices[np.r_[breaks - 1, -1]]
        return Part(name, mesh, tuple(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True)))

    @property
    def indices(self) -> np.ndarray:
        """The (columns,) numbers of its vertices or voxels."""
        return np.concatenate([np.arange(*span) for span in self.ranges])


class Space(Options):
    """Where each column of some brain data lies. A volume's columns are its voxels with k changing fastest.

    A `table` has columns with no place of their own, such as parcels. A blank template or subject is unknown, and
    conflicts with nothing.
    """

    kind: Kind = Field("table", description="The data are of this kind.")
    template: str = Field("", description="The template is named as TemplateFlow names it, or is one of `INDIVIDUAL`.")
    subject: str = Field("", description="An individual template is this subject's anatomy.")
    shape: tuple[int, ...] = Field((), description="The volume has this many voxels along each axis.")
    affine: tuple[tuple[float, ...], ...] = Field((), description="This 4 × 4 matrix maps voxels to millimetres.")
    is_oriented: bool = Field(True, description="The header has an sform or a qform, so the affine is not made up.")
    parts: tuple[Part, ...] = Field((), description="A surface or a CIFTI image has these hemispheres or structures.")

    @classmethod
    def surface(cls, meshes: dict[str, int], template: str = "", subject: str = "") -> Self:
        """Make a surface's space. `meshes` gives each hemisphere's number of vertices, in the order of the columns."""
        parts = tuple(Part(side, size, ((0, size),)) for side, size in meshes.items())
        return cls(kind="surface", template=template, subject=subject, parts=parts)

    def __str__(self) -> str:
        if self.kind == "volume":
            return f"a volume of {' × '.join(map(str, self.shape))} voxels"
        meshes = [f"{part.mesh:,} {SIDES.get(part.name, '')}".strip() for part in self.parts if part.mesh]
        return f"a {self.kind}" + (f" on meshes of {' and '.join(meshes)} vertices" if meshes else "")

    @property
    def size(self) -> int:
        """The number of columns, which is 0 for a table."""
        if self.kind == "volume":
            return int(np.prod(self.shape))
        return sum(stop - first for part in self.parts for first, stop in part.ranges)

    @property
    def without_places(self) -> Space:
        """The space of parcels that are taken from this one: a table with the same template and subject."""
        return Space(template=self.template, subject=self.subject)

    def ids(self, columns: np.ndarray) -> list[str]:
        """Return the target id of each column: `i_j_k` for a voxel of a volume, and otherwise the column's number."""
        if self.kind != "volume":
            return list(map(str, columns.tolist()))
        return [f"{i}_{j}_{k}" for i, j, k in np.transpose(np.unravel_index(columns, self.shape)).tolist()]

    def columns_of(self, ids: Sequence[str]) -> np.ndarray:
        """Return the column of each target id, which is the inverse of `ids`."""
        indices = np.array([name.split("_") for name in ids], int).T
        return np.asarray(np.ravel_multi_index(tuple(indices), self.shape)) if self.kind == "volume" else indices[0]

    def conflict(self, other: Space, assume_same_space: bool = False) -> Conflict | None:
        """Return why a place in one space cannot be looked up in the other, or None if it can."""
        if not assume_same_space and not self._shares_template(other):
            return Conflict(self._template_in_words, other._template_in_words, True)
        if "table" in (self.kind, other.kind):
            return None
        pairs = self._mesh_pairs(other, assume_same_space)
        if self.kind != other.kind or (self.kind == "surface" and not pairs):
            return Conflict(str(self), str(other), self.kind == other.kind and len(self.parts) == len(other.parts))
        for own, theirs in pairs:
            is_nested = (
                self.kind == "surface" and own.mesh > theirs.mesh and {own.mesh, theirs.mesh} <= {*FSAVERAGE_SIZES}
            )
            if own.mesh != theirs.mesh and not (is_nested and assume_same_space):
                return Conflict(str(self), str(other), is_nested)
        if not (assume_same_space or (self.is_oriented and other.is_oriented) or self.has_columns_of(other)):
            said = {True: "oriented by its header", False: "without an orientation (no sform or qform)"}
            return Conflict(said[self.is_oriented], said[other.is_oriented], self.shape == other.shape)
        return None

    def column_conflict(self, other: Space, assume_same_space: bool = False) -> Conflict | None:
        """Return why two spaces do not have the same voxels or vertices, in whatever order, or None if they do."""
        if conflict := self.conflict(other, assume_same_space):
            return conflict
        if self.kind == other.kind == "surface" and len(self.parts) != len(other.parts):
            return Conflict(str(self), str(other), False)
        if self.shape and other.shape and not self._shares_lattice(other):
            is_possible = self.shape == other.shape
            if not (assume_same_space and is_possible):
                return Conflict(self._lattice_in_words, other._lattice_in_words, is_possible)
        return None

    def has_columns_of(self, other: Space) -> bool:
        """Return whether each column lies where the other space's column of that number does."""
        same = (self.kind, self.shape, self.parts) == (other.kind, other.shape, other.parts)
        return same and np.allclose(self.affine, other.affine, atol=1e-3)

    def columns_at(self, other: Space, columns: np.ndarray | None = None) -> np.ndarray:
        """Return this space's nearest column to each of the other's `columns` (all by default), or −1 for none."""
        columns = np.arange(other.size) if columns is None else columns
        if self.has_columns_of(other):
            return columns
        if self.kind == "volume":
            return self._voxels_at(other, np.unravel_index(columns, other.shape), "C")
        own, theirs, found = self._spans(), other._spans(), np.full(other.size, -1)
        for part, match in self._mesh_pairs(other, assume_same_space=True):
            column_of = np.full(max(part.mesh, match.mesh), -1)
            column_of[part.indices] = own[part]
            found[theirs[match]] = column_of[match.indices]
        if self.shape and other.shape:
            column_of = np.full(np.prod(self.shape) + 1, -1)  # the last is for a voxel outside
            for part in (part for part in self.parts if not part.mesh):
                column_of[part.indices] = own[part]
            for part in (part for part in other.parts if not part.mesh):
                voxels = np.unravel_index(part.indices, other.shape, order="F")
                found[theirs[part]] = column_of[self._voxels_at(other, voxels, "F")]
        return found[columns]

    def same_columns(self, other: Space, columns: np.ndarray) -> np.ndarray:
        """Pair two runs' columns as `columns_at` does, but by index where their grids are only assumed to match."""
        if self.shape and other.shape and not self._shares_lattice(other):
            return self.model_copy(update={"affine": other.affine}).columns_at(other, columns)
        return self.columns_at(other, columns)

    def _spans(self) -> dict[Part, np.ndarray]:
        borders = np.cumsum([len(part.indices) for part in self.parts])
        return dict(zip(self.parts, np.split(np.arange(self.size), borders[:-1]), strict=True))

    def _mesh_pairs(self, other: Space, assume_same_space: bool) -> list[tuple[Part, Part]]:
        are_lone = self.kind == other.kind == "surface" and len(self.parts) == len(other.parts) == 1
        if are_lone and (assume_same_space or not (self.parts[0].name and other.parts[0].name)):
            return [(self.parts[0], other.parts[0])]
        meshes = {part.name: part for part in other.parts if part.mesh}
        return [(part, meshes[part.name]) for part in self.parts if part.mesh and part.name in meshes]

    def _from_voxels_of(self, other: Space) -> np.ndarray:
        if self.shape == other.shape and not (self.is_oriented and other.is_oriented):
            return np.eye(4)[:3]
        return np.linalg.solve(self.affine, other.affine)[:3]

    def _voxels_at(self, other: Space, voxels: tuple[np.ndarray, ...], order: Literal["C", "F"]) -> np.ndarray:
        move = self._from_voxels_of(other)
        nearest = np.floor(move[:, :3] @ np.array(voxels) + move[:, 3:] + 0.5 + 1e-6).astype(int)  # a tie goes up
        is_inside = ((nearest >= 0) & (nearest < np.array(self.shape)[:, None])).all(axis=0)
        return np.where(is_inside, np.ravel_multi_index(tuple(nearest), self.shape, "clip", order), -1)

    def _shares_lattice(self, other: Space) -> bool:
        """Return whether the voxels are the same but for flips, the order of the axes and the field of view."""
        move = self._from_voxels_of(other)
        whole = np.rint(move)
        is_permutation = np.array_equal(whole[:, :3] @ whole[:, :3].T, np.eye(3))
        return is_permutation and bool((np.abs(move - whole) @ [*other.shape, 1] < SAME_VOXEL).all())

    def _shares_template(self, other: Space) -> bool:
        names = self.template, other.template
        if {*names} <= {*INDIVIDUAL}:
            is_one_subject = len({self.subject, other.subject} - {""}) <= 1
            return is_one_subject and len({*names} - {NATIVE, SCANNER}) <= 1
        # The 2009 templates a, b and c sample one brain. `MNI152` stands for any template whose name begins so.
        short, long = sorted((re.sub(r"2009[abc]", "2009", name.lower()) for name in names), key=len)
        return not short or short == long or (short.startswith("mni") and long.startswith(short))

    @property
    def _template_in_words(self) -> str:
        if self.template == SCANNER:
            return "in the scanner's space (by its sform code)"
        return f"in {self.template} space" + (f" of subject {self.subject}" if self.subject else "")

    @property
    def _lattice_in_words(self) -> str:
        affine = np.array(self.affine)
        sizes = " × ".join(f"{size:.3g}" for size in np.linalg.norm(affine[:3, :3], axis=0))
        return f"on a grid of {sizes} mm voxels that starts at ({', '.join(f'{at:.4g}' for at in affine[:3, 3])})"


class Conflict(NamedTuple):
    """A description of each of two spaces that differ, and whether `assume_same_space` would pair them."""

    own: str
    other: str
    can_be_assumed: bool

    def message(self, own: object, other: object, remedy: str) -> str:
        """Return the message for the user. `own` and `other` name the files that are in the two spaces."""
        override = f"; or, {OVERRIDE}" if self.can_be_assumed else ""
        return f"{own} is {self.own}, but {other} is {self.other}; {remedy}{override}"
