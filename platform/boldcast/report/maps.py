"""Values per target, painted back onto each subject's brain and saved in the space of the input."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from boldcast.errors import InputError
from boldcast.report.findings import Findings
from boldcast.store.keys import file_name
from boldcast.study.brain.geometry import Geometry

MAP_COLUMNS = ["label", "subject", "map", "target", "value"]
MOST_GROUPS = 12


@dataclass(frozen=True, eq=False)
class Brain:
    """One subject's geometry, with its targets in order."""

    geometry: Geometry
    targets: pl.Series

    @cached_property
    def cortex(self) -> np.ndarray | None:
        """The target at each vertex of fsaverage5, if the geometry can be put on that surface."""
        return self.geometry.on_cortex()

    def values(self, rows: pl.DataFrame) -> np.ndarray:
        """Return the `value` of each target, with shape (targets,). It is NaN for those that `rows` lacks."""
        found = self.targets.to_frame("target").join(rows, "target", "left", maintain_order="left")
        return found["value"].cast(pl.Float32).to_numpy()


def load_brains(findings: Findings) -> dict[tuple[str, str], Brain]:
    """Return the brain of each label and subject that has a geometry."""
    loaded: dict[tuple[Path, str], Brain] = {}
    brains = {}
    for label, subject in findings["metrics"].select("label", "subject").unique(maintain_order=True).rows():
        folder = findings.folder_of(label)
        if (folder.path, subject) not in loaded:
            if not (paths := folder.geometry_files(subject)) or (targets := folder.targets(subject)).is_empty():
                continue
            geometry = Geometry.load(paths)
            if geometry.index.max() >= len(targets):
                raise InputError(f"{paths[0]} has more targets than subject {subject}'s scores; run its job again")
            loaded[folder.path, subject] = Brain(geometry, targets)
        brains[label, subject] = loaded[folder.path, subject]
    return brains


def map_values(findings: Findings) -> pl.DataFrame:
    """Return every map, averaged over folds and seeds, in `MAP_COLUMNS` and with its `kind` and its `part` of that."""
    return pl.concat(_maps(findings))


def _maps(findings: Findings) -> Iterator[pl.DataFrame]:
    def maps(table: pl.DataFrame, kind: str, value: pl.Expr, part: pl.Expr | None = None) -> pl.DataFrame:
        named = table.with_columns(kind=pl.lit(kind), part=pl.lit("") if part is None else part.cast(pl.String))
        keys = ["label", "subject", "kind", "part", "target"]
        means = named.group_by(keys, maintain_order=True).agg(value=value.cast(pl.Float64))
        return means.with_columns(map=pl.lit(kind) if part is None else kind + "-" + pl.col("part"))

    scores, leading = findings["scores"], pl.col("label").is_in(findings.leading("r"))
    yield (overall := maps(scores, "r", pl.col("r").mean()))
    for name in ("r_normalised", "ceiling", "q"):
        if name in scores.columns:  # a mean of q-values is not one, but the largest is safe
            value = pl.col(name).max() if name == "q" else pl.col(name).mean()
            yield maps(scores.filter(leading, pl.col(name).is_not_null().any().over("label")), name, value)
    groups = findings["groups"]
    for kind, other, labels in (("condition", "group", 2), ("group", "condition", 1)):
        is_chosen = pl.col("label").is_in(findings.leading("r", labels))
        rows = groups.filter(is_chosen, pl.col(kind) != "all", pl.col(other) == "all").sort(kind, maintain_order=True)
        if len(names := rows[kind].unique(maintain_order=True)) > 1:
            rows = rows.filter(pl.col(kind).is_in(names.head(MOST_GROUPS).to_list()))
            found = maps(rows, f"r-{kind}", pl.col("r").mean(), pl.col(kind))
            # A very large study keeps these scores for only a sample of its targets, which makes no map.
            sizes = overall.group_by("label", "subject").len("targets")
            found = found.join(sizes, ["label", "subject"], maintain_order="left")
            yield found.filter(pl.len().over("label", "subject", "map") == pl.col("targets")).drop("targets")
    yield maps(findings["partition"].filter(leading), "variance", pl.col("variance").mean(), pl.col("part"))
    attribution = findings["attribution"]
    yield maps(attribution, "attribution", pl.col("magnitude").sum())
    yield maps(attribution, "attribution-frame", pl.col("magnitude").mean(), pl.col("frame").cast(pl.Int64))


def export_maps(values: pl.DataFrame, brains: dict[tuple[str, str], Brain], folder: Path) -> list[Path]:
    """Save the maps as `<model>/<subject>/<map>`, with NaN where there is no target, and return their files."""

    def export(rows: pl.DataFrame) -> Sequence[Path]:
        label, subject, name = rows.select("label", "subject", "map").row(0)
        if not (brain := brains.get((label, subject))):
            return []
        stem = folder.joinpath(*map(file_name, (label, subject, name)))
        return brain.geometry.grid.save(brain.geometry.paint(brain.values(rows)), stem)

    with ThreadPoolExecutor(4) as threads:  # most of the time is compression, which lets go of the interpreter
        return [path for paths in threads.map(export, values.partition_by("label", "subject", "map")) for path in paths]
