"""NIfTI, GIFTI and CIFTI files, as rows of time over a grid."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse
from xml.parsers.expat import ExpatError

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from boldcast.errors import InputError, some
from boldcast.storage import require_file
from boldcast.study.brain.grids import Cifti, Grid, Surface, Volume

VALUES_AT_ONCE = 2**25
SECONDS_IN = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
SIDE = re.compile(r"hemi-([LR])|(?:^|[._-])([LRlr])h?[._]|(?i:(l)eft|(r)ight)")


@dataclass(frozen=True, eq=False)
class Image:
    """Opening one reads only its header."""

    grid: Grid
    rows: int
    tr: float | None  # as the header gives it
    blocks: Callable[[], Iterator[np.ndarray]]  # consecutive (rows, columns)


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except (
        ImageFileError,
        HeaderDataError,
        ExpatError,
        SyntaxError,
        zlib.error,
        OSError,
        EOFError,
        ValueError,
    ) as error:
        raise InputError(f"{path} cannot be read as a brain image ({error}); copy or save it again") from None


def side_of(path: Path) -> str:
    """L or R, by the file's name; blank if it does not say."""
    return match[match.lastindex or 0].upper() if (match := SIDE.search(path.name)) else ""


def left_first(paths: Sequence[Path]) -> dict[str, Path]:
    """Two files that do not name their sides are left and right in the order given."""
    sides = [side_of(path) for path in paths]
    if len(paths) > 2 or (len(paths) == 2 and any(sides) and sorted(sides) != ["L", "R"]):
        raise InputError(f"{some(paths)} are not the two hemispheres; give one file, or a left and a right one")
    return dict(sorted(zip(sides if any(sides) or len(paths) == 1 else "LR", paths, strict=True)))


def open_image(paths: Sequence[Path]) -> Image:
    for path in paths:
        require_file(path)
    with reading(some(paths)):
        if all(path.suffix.lower() == ".gii" for path in paths):
            return _gifti(left_first(paths))
        (path,) = paths
        image: Any = nibabel.load(path)
        return _cifti(image) if isinstance(image, nibabel.Cifti2Image) else _nifti(path, image)


def _nifti(path: Path, image: Any) -> Image:
    if image.ndim not in (3, 4):
        raise InputError(f"{path} has the shape {image.shape}; it needs three dimensions of space and one of time")
    grid = Volume(image.shape[:3], image.affine, "MNI" in path.name.upper() or image.header["sform_code"] == 4)
    rows, step = (image.shape[3], float(image.header.get_zooms()[3])) if image.ndim == 4 else (1, 0.0)
    unit = image.header.get_xyzt_units()[1]
    is_default = step == 1 and unit == "unknown"

    def blocks() -> Iterator[np.ndarray]:
        # Reopening a compressed file for each block would unpack it from its start each time.
        values = type(image).from_filename(path, keep_file_open=True).dataobj.reshape((*grid.shape, rows))
        for first in range(0, rows, size := max(1, VALUES_AT_ONCE // grid.size)):
            yield values[..., first : first + size].T.transpose(0, 3, 2, 1).reshape(-1, grid.size)

    return Image(grid, rows, None if is_default or step <= 0 else step * SECONDS_IN.get(unit, 1), blocks)


def _cifti(image: Any) -> Image:
    time, space = (image.header.get_axis(axis) for axis in (0, 1))
    tr = time.step if isinstance(time, nibabel.cifti2.SeriesAxis) and time.unit == "SECOND" else None
    return Image(Cifti(space), len(time), tr or None, lambda: iter([np.asarray(image.dataobj)]))


def _gifti(paths: dict[str, Path]) -> Image:
    shapes = {side: _gifti_shape(path) for side, path in paths.items()}
    if len(lengths := {rows for rows, _ in shapes.values()}) > 1:
        raise InputError(f"{some(paths.values())} have {some(lengths)} volumes; give the two sides of one run")

    def values(path: Path) -> np.ndarray:
        return np.column_stack([array.data for array in nibabel.GiftiImage.from_filename(path).darrays]).T

    grid = Surface(tuple((side, vertices) for side, (_, vertices) in shapes.items()))
    return Image(grid, lengths.pop(), None, lambda: iter([np.hstack([values(path) for path in paths.values()])]))


def _gifti_shape(path: Path) -> tuple[int, int]:
    """(rows, vertices). nibabel would decode every array to tell."""
    with path.open("rb") as file:
        elements = (element for _, element in iterparse(file, ["start"]))
        arrays = int(next(elements).get("NumberOfDataArrays", 0))
        for element in elements:
            if element.tag == "DataArray":
                return arrays * int(element.get("Dim1", 1)), int(element.get("Dim0", 0))
    raise ValueError("it holds no array")
