"""Rows of brains on one colour scale: nilearn's glass brains and cortical surfaces, and slabs of a volume."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from boldcast.report import figures

ROW_INCHES, TITLE_INCHES, BAR_INCHES, DOTS_PER_INCH = 1.15, 0.24, 0.62, 240
SURFACE_VIEWS = (("left", "lateral"), ("left", "medial"), ("right", "medial"), ("right", "lateral"))
SLABS, WHITE = 5, 0xFFFFFF
Painted = tuple[np.ndarray, Any]  # a value for each point of a grid, and the grid


class Scale(NamedTuple):
    """A colour scale that diverges at zero. Its bar shows only the range that the values use."""

    title: str
    low: float
    high: float

    @staticmethod
    def of(title: str, maps: Iterable[Painted]) -> Scale:
        """Return the scale that covers zero and all these maps."""
        ends = [0.0, *(float(end.reduce(values, initial=0)) for values, _ in maps for end in (np.fmin, np.fmax))]
        return Scale(title, min(ends), max(ends) if max(ends) > min(ends) else 1)

    @property
    def colours(self) -> dict[str, Any]:
        """The keyword arguments that give matplotlib this scale."""
        reach = max(self.high, -self.low)
        return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}

    def rgb(self, values: np.ndarray) -> np.ndarray:
        """Return the colours of the values, with a last axis of red, green and blue."""
        colours = self.colours
        return ScalarMappable(Normalize(colours["vmin"], colours["vmax"]), colours["cmap"]).to_rgba(values)[..., :3]


Painter = Callable[[Iterable[Painted], Scale], Iterator[np.ndarray]]


def brain_rows(painter: Painter, rows: dict[str, Painted], scale: Scale) -> str:
    """Return an SVG with a row of brains for each map. The brains are pixels, since paths would take megabytes."""
    height = len(rows) * (ROW_INCHES + TITLE_INCHES) + BAR_INCHES
    figure = Figure(figsize=(figures.HALF_INCHES, height))
    for index, (title, pixels) in enumerate(zip(rows, painter(rows.values(), scale), strict=True)):
        top = 1 - (index * (ROW_INCHES + TITLE_INCHES) + TITLE_INCHES) / height
        axes = figure.add_axes((0, top - ROW_INCHES / height, 1, ROW_INCHES / height))
        axes.imshow(pixels, aspect="auto", interpolation="none")
        axes.set_axis_off()
        figure.text(0.01, top + 0.03 / height, figures.short(title, 64, 1), va="bottom")
    used = ListedColormap(scale.rgb(np.linspace(scale.low, scale.high, 256)))
    place = figure.add_axes((0.2, 0.44 / height, 0.6, 0.1 / height))
    bar = figure.colorbar(ScalarMappable(Normalize(scale.low, scale.high), used), place, orientation="horizontal")
    bar.set_label(scale.title, labelpad=2)
    place.locator_params(nbins=5)
    # matplotlib asks browsers not to smooth an image that it has not resampled.
    return figures.svg(figure).replace("image-rendering:crisp-edges;image-rendering:pixelated", "")


def glass(maps: Iterable[Painted], scale: Scale) -> Iterator[np.ndarray]:
    """Yield the pixels of glass brains for each map. One set of outlines, which is slow to make, serves them all."""
    from nilearn.image import reorder_img
    from nilearn.plotting import plot_glass_brain

    row = _new_row()
    view = plot_glass_brain(
        None, display_mode="lyrz", figure=row, axes=row.add_axes((0, 0, 1, 1)), annotate=False, plot_abs=False
    )
    view.annotate(size=7)
    panels = [panel.ax for panel in view.axes.values()]
    for outline in (outline for axes in panels for outline in axes.patches):
        outline.set_linewidth(outline.get_linewidth() / 2)
    for values, grid in maps:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a map that is all zeros
            upright = reorder_img(grid.image(np.nan_to_num(values)), "nearest")  # splines would overshoot a parcel
            view.add_overlay(upright, threshold=0, interpolation="nearest", **scale.colours)
        yield _pixels(row)
        for image in [image for axes in panels for image in axes.images]:
            image.remove()


def surface(maps: Iterable[Painted], scale: Scale) -> Iterator[np.ndarray]:
    """Yield the pixels of the inflated cortex for each map, whose values are on fsaverage5, left then right."""
    vertices, light, background = _cortex_pixels()
    for values, _ in maps:
        colours = np.where(np.isnan(values)[:, None], 0.78, scale.rgb(values))
        pixels = (255 * colours * light[:, None]).astype(np.uint8)[vertices]
        yield np.where(vertices[..., None] < 0, background, pixels)


def slabs(maps: Iterable[Painted], scale: Scale) -> Iterator[np.ndarray]:
    """Yield the pixels of horizontal slabs for each volume in a subject's own space, which no template fits."""
    from nibabel.orientations import apply_orientation, io_orientation

    for values, grid in maps:
        orientation, row = io_orientation(grid.affine), _new_row()
        volume = apply_orientation(values.reshape(grid.shape), orientation)
        sizes = np.linalg.norm(grid.affine[:3, :3], axis=0)[orientation[:, 0].argsort()]
        levels = np.flatnonzero(np.isfinite(volume).any(axis=(0, 1)))
        for index, slab in enumerate(slab for slab in np.array_split(levels, SLABS) if len(slab)):
            axes = row.add_axes((index / SLABS, 0, 0.97 / SLABS, 1), xticks=[], yticks=[], facecolor="#c7c7c7")
            axes.spines[:].set_visible(False)
            strongest = np.nan_to_num(np.abs(volume[:, :, slab]), nan=-1).argmax(axis=2, keepdims=True)
            flat = np.take_along_axis(volume[:, :, slab], strongest, axis=2)[:, :, 0]
            axes.imshow(flat.T, origin="lower", aspect=sizes[1] / sizes[0], interpolation="nearest", **scale.colours)
        yield _pixels(row)


def _new_row() -> Figure:
    return Figure(figsize=(figures.HALF_INCHES, ROW_INCHES), dpi=DOTS_PER_INCH)


def _pixels(row: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(row)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


@cache
def _cortex_pixels() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertex at each pixel or −1, how brightly each vertex is lit, and the pixels around the brains.

    nilearn draws the views once, with each triangle's colour spelling a vertex's number. A map is then a look-up.
    """
    from nilearn.datasets import load_fsaverage, load_fsaverage_data
    from nilearn.plotting import plot_surf

    meshes, row = load_fsaverage("fsaverage5")["inflated"].parts, _new_row()
    for x, side in ((0.005, "L"), (0.98, "R")):
        row.text(x, 0.85, side, size=7)
    background = _pixels(row)
    row.clear()
    for index, (side, view) in enumerate(SURFACE_VIEWS):
        axes: Any = row.add_axes((index / 4, 0, 1 / 4, 1), projection="3d")
        plot_surf(meshes[side], hemi=side, view=view, axes=axes, figure=row, colorbar=False)
        axes.set_box_aspect(None, zoom=1.5)
        axes.patch.set_visible(False)
        numbers = meshes[side].faces[:, 0] + (meshes["left"].n_vertices if side == "right" else 0)
        spelt = np.column_stack([numbers >> 16, numbers >> 8 & 255, numbers & 255]) / 255
        axes.collections[0].set(facecolor=spelt, edgecolor=spelt, linewidth=0, antialiased=False, clip_on=False)
    vertices = _pixels(row).astype(int) @ [1 << 16, 1 << 8, 1]
    depth = np.concatenate(list(load_fsaverage_data("fsaverage5", data_type="sulcal").data.parts.values()))
    return np.where(vertices == WHITE, -1, vertices), 0.9 - 0.07 * np.tanh(2 * depth), background
