"""Maps on glass brains and cortical surfaces."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from boldcast.report import brain_figures
from boldcast.report.blocks import Block, Picture
from boldcast.report.brain_figures import Painted, Scale
from boldcast.report.findings import Findings, among
from boldcast.report.maps import MAP_COLUMNS, Brain
from boldcast.study.brain.grids import Volume

MOST_MODELS, MOST_ROWS = 4, 8
SCALES = {"r": "Test r", "variance": "Variance explained", "attribution": "Size of attribution"}
Rows = dict[str, Painted]


class Series(NamedTuple):
    """The rows of one figure. `row` gives the title of the row that each value belongs to."""

    name: str
    title: str
    scale: str
    values: pl.DataFrame
    row: pl.Expr
    prefers: tuple[str, ...]  # the views to draw, of those that the geometry allows


def blocks(findings: Findings, values: pl.DataFrame, brains: dict[tuple[str, str], Brain]) -> Iterator[Block]:
    """Yield the figures of brain maps. `values` is what `map_values` returns."""
    known = pl.DataFrame(list(brains), dict.fromkeys(["label", "subject"], pl.String), orient="row")
    values = values.join(known, ["label", "subject"], "semi", maintain_order="left").drop_nulls("value")
    drawn = []
    for series in _series(findings, values):
        if len(numbers := series.values.with_columns(row=series.row)):
            drawn += [(series, numbers, view, rows) for view, rows in _views(numbers, brains, series.prefers).items()]
    shared = Scale.of(
        SCALES["r"], (each for series, *_, rows in drawn if series.scale == "r" for each in rows.values())
    )
    for series, numbers, view, rows in drawn:
        scale = shared if series.scale == "r" else Scale.of(SCALES[series.scale], rows.values())
        painter, caption = VIEWS[view]
        caption += " Subjects are averaged unless a row names one." if numbers["subject"].n_unique() > 1 else ""
        caption += " All maps of r share one scale." if series.scale == "r" else ""
        if (count := numbers["row"].n_unique()) > MOST_ROWS:
            caption += f" These are the first {MOST_ROWS} of {count:,}."
        picture = brain_figures.brain_rows(painter, rows, scale)
        yield Picture(f"{series.name}-{view}", series.title, caption, picture, numbers.select(MAP_COLUMNS))
    if len(values) and not drawn:
        yield "The page has no brain for the space of these maps, such as fsLR. Open the saved files in a viewer."


def _series(findings: Findings, values: pl.DataFrame) -> Iterator[Series]:
    leading, label, part = findings.leading("r", MOST_MODELS), pl.col("label"), pl.col("part")
    r = among(values.filter(kind="r"), leading)
    yield Series("r-by-model", "Test r by model", "r", r, label, ("glass", "surface"))
    if len(r):
        best = r["label"][0]
        own = values.filter(label=best)
        if r["subject"].n_unique() > 1:
            subjects = own.filter(kind="r").sort("subject", maintain_order=True)
            row = "Subject " + pl.col("subject")
            yield Series("r-by-subject", f"Test r of {best} by subject", "r", subjects, row, ("surface",))
        conditions = among(values.filter(kind="r-condition"), leading).sort("part", maintain_order=True)
        yield Series("r-by-condition", "Test r by condition", "r", conditions, part + ": " + label, ("glass",))
        yield Series(
            "r-by-group", f"Test r of {best} by film or story", "r", own.filter(kind="r-group"), part, ("glass",)
        )
    if len(parts := among(values.filter(kind="variance"), leading)):
        label_of_parts = parts["label"][0]
        title, parts = f"Variance explained under {label_of_parts}", parts.filter(label=label_of_parts)
        yield Series("partition", title, "variance", parts, part, ("glass",))
    decoders = findings.ranked("top10")["label"].to_list()
    if len(totals := among(values.filter(kind="attribution"), decoders)):
        yield Series("attribution", "Attribution by model", "attribution", totals, label, ("surface",))
        frames = values.filter(kind="attribution-frame", label=totals["label"][0])
        if frames["part"].n_unique() > 1:
            title = f"Attribution of {totals['label'][0]} by frame"
            yield Series(
                "attribution-by-frame",
                title,
                "attribution",
                frames,
                "Frame " + part.str.replace("-", "−"),
                ("surface",),
            )


def _views(numbers: pl.DataFrame, brains: dict[tuple[str, str], Brain], prefers: tuple[str, ...]) -> dict[str, Rows]:
    """The preferred views that the geometry allows or, failing those, the first that it does."""
    rows = {
        own["row"][0]: [
            (each["subject"][0], brain := brains[each["label"][0], each["subject"][0]], brain.values(each))
            for each in own.partition_by("subject")
        ]
        for own in numbers.partition_by("row")[:MOST_ROWS]
    }
    views = {view: found for view in prefers if (found := _painted(rows, view))}
    for view in VIEWS:
        if not views and (found := _painted(rows, view)):
            views[view] = found
    return views


def _painted(rows: dict[str, list[tuple[str, Brain, np.ndarray]]], view: str) -> Rows:
    """Subjects are averaged where they share a grid in a common space, and otherwise each has a row."""
    found: Rows = {}
    for title, subjects in rows.items():
        spaces: dict[object, list[tuple[str, np.ndarray, Any]]] = {}
        for subject, brain, values in subjects:
            grid = brain.geometry.grid
            if view == "surface" and brain.cortex is not None:
                spaces.setdefault(view, []).append((subject, np.append(values, np.nan)[brain.cortex], None))
            elif isinstance(grid, Volume) and view == ("glass" if grid.is_mni else "slabs"):
                space = (grid.shape, grid.affine.round(3).tobytes()) if grid.is_mni else subject
                spaces.setdefault(space, []).append((subject, brain.geometry.paint(values), grid))
        for members in spaces.values():
            names, painted, grids = zip(*members, strict=True)
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # points that no subject has
                mean = np.asarray(np.nanmean(painted, axis=0))
            found[title if len(members) == len(subjects) else f"{title}, subject {', '.join(names)}"] = mean, grids[0]
    return dict(list(found.items())[:MOST_ROWS])


VIEWS = {
    "glass": (brain_figures.glass, "Glass brains, which show the strongest value along each line of sight."),
    "surface": (
        brain_figures.surface,
        "The inflated cortex of fsaverage5, shaded in its folds; dark grey has no value.",
    ),
    "slabs": (
        brain_figures.slabs,
        "The strongest value in each slab, from bottom to top; left is left, and grey has no value.",
    ),
}
