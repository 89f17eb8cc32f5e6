"""Results folders with known numbers, written without fitting anything."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from boldcast.analyses.tables import METRIC_COLUMNS
from boldcast.report.tables import write_tsv
from boldcast.store.files import write_json
from boldcast.study.brain.geometry import Geometry
from boldcast.study.brain.grids import Volume

CANDIDATES = 200
REGIONS = [f"{region}_{n:02}" for region in ("visual", "auditory", "language") for n in range(1, 5)]


def fit_table(model, variation, subject, **columns):
    return pl.DataFrame(columns).select(
        model=pl.lit(model), variation=pl.lit(variation), subject=pl.lit(subject), fold=pl.lit(0, pl.Int64),
        seed=pl.lit(0, pl.Int64), **{name: name for name in columns},
    )  # fmt: skip


def write_folder(folder, tables, job):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, parts in tables.items():
        if name == "metrics":
            write_tsv(pl.concat([pl.DataFrame(schema=METRIC_COLUMNS), *parts]), folder / "metrics.tsv")
        elif parts:
            pl.concat(parts).write_parquet(folder / f"{name}.parquet")
    (folder / "job.yaml").write_text(yaml.safe_dump(job | {"versions": {"boldcast": "0"}}, sort_keys=False))
    return folder


def planted_results(
    folder,
    encoders=(("good", "base", 0.3), ("poor", "base", 0.1)),
    decoders=(),
    subjects=("01", "02", "03"),
    targets=REGIONS,
    films=("film1", "film2"),
    conditions=("seen", "new"),
    everything=False,
    peak_lag=0,
    name="planted",
    words="a few words",
    seed=0,
):
    """Each model is (name, variation, skill). Without `everything`, the folder has only what version 0.1.0 wrote."""
    random = np.random.default_rng(seed)
    names = "metrics scores rank_curves attribution groups time_courses lag_scores training_curves partition retrieved"
    tables = {table: [] for table in names.split()}
    tuning = 1 + 0.9 * np.cos(np.linspace(0, 6 * np.pi, len(targets), endpoint=False))
    cells = [("all", "all"), *((each, "all") for each in conditions), *(("all", each) for each in films)]

    def add(fit, table, **columns):
        if everything or table in ("metrics", "scores", "rank_curves", "attribution"):
            tables[table].append(fit_table(*fit, **columns))

    def add_metrics(fit, cell, **metrics):
        values = list(map(float, metrics.values()))
        add(fit, "metrics", split="test", condition=cell[0], group=cell[1], metric=list(metrics), value=values)

    for (model, variation, skill), subject in product(encoders, subjects):
        fit = model, variation, subject
        r = skill * tuning + random.normal(0, 0.01) + random.normal(0, 0.02, len(targets))
        p = np.where(r > 0.2, 0.001, 0.5)
        analysed = {"p": p, "q": p, "ceiling": 0.4 * tuning + 0.1, "r_normalised": r / (0.4 * tuning + 0.1)}
        add(fit, "scores", target=targets, r=r, **(analysed if everything else {}))
        for number, cell in enumerate(cells):
            own = r * (1 - 0.08 * number)
            add_metrics(fit, cell, r=own.mean(), mse=1 - own.mean() ** 2, targets=len(targets))
            add(fit, "groups", condition=cell[0], group=cell[1], target=targets, r=own, mse=1 - own**2)
        if everything:
            counts = {"significant_targets": (p < 0.05).sum(), "reliable_targets": len(targets)}
            add_metrics(fit, cells[0], **counts, r_reliable=r.mean(), ceiling_reliable=analysed["ceiling"].mean())
        for target in targets[:3]:
            signal = np.convolve(random.normal(size=120), np.hanning(9), "same") / 2
            noisy = signal + random.normal(0, 0.7, 120)
            add(
                fit,
                "time_courses",
                run="run1",
                target=target,
                time=2.0 * np.arange(120),
                predicted=signal,
                measured=noisy,
            )
        lags = np.arange(-10, 11)
        add(fit, "lag_scores", lag=lags, r=r.mean() * np.exp(-((lags - peak_lag) ** 2) / 6))
        for part, share in {"unique: a": 0.6, "unique: b": -0.05, "shared": 0.45}.items():
            add(fit, "partition", target=targets, part=part, variance=share * r**2)
        if model == encoders[0][0]:
            falling = np.exp(-np.arange(20) / 5) + random.normal(0, 0.02, 20)
            add(fit, "training_curves", epoch=np.arange(1, 21), loss=falling, validation=falling + 0.2)
    for (model, variation, skill), subject in product(decoders, subjects):
        fit = model, variation, subject
        ranks = np.ceil(CANDIDATES * random.uniform(size=300) ** (1 + 10 * skill)).astype(int)
        for cell in cells:
            found = {"top1": np.mean(ranks == 1), "top10": np.mean(ranks <= 10), "top10_chance": 10 / CANDIDATES}
            middle = np.median(ranks)
            add_metrics(
                fit, cell, **found, median_rank=middle, median_relative_rank=middle / 200, candidates=CANDIDATES
            )
        shares = np.bincount(ranks)[1:].cumsum() / len(ranks)
        add(fit, "rank_curves", k=np.arange(len(shares)) + 1, top_k=shares)
        starts = 2.0 * np.arange(len(ranks))
        true = {"stimulus": films[0], "start": starts, "end": starts + 2, "words": words}
        add(fit, "retrieved", **true, rank=ranks, **{f"best_{key}": value for key, value in true.items()})
        for frame in (-1, 0, 1) if variation == "base" else ():
            size = tuning / (1 + abs(frame))
            add(fit, "attribution", frame=frame, target=targets, attribution=size, magnitude=size)
    if everything:
        tables |= _comparisons_and_search(encoders, conditions, random)
    models = {model: {"kind": "ridge", "pca": 16, "features": ["a", "b"]} for model, *_ in (*encoders, *decoders)}
    features = {"a": {"kind": "whisper", "model": "openai/whisper-base"}, "b": {"kind": "luminance"}}
    job = {"name": name, "description": words, "features": features, "split": {"by": "stimulus"}, "models": models}
    return write_folder(folder, tables, job)


def _comparisons_and_search(encoders, conditions, random):
    comparisons, aso = [], []
    for (first, one), (second, other) in product(enumerate(encoders), repeat=2):
        pair = dict(zip(("model", "variation", "other_model", "other_variation"), one[:2] + other[:2], strict=True))
        gap = one[2] - other[2]
        if gap > 0:
            interval = {"difference": gap, "low": gap - 0.02, "high": gap + 0.03, "unit": "run", "units": 12}
            comparisons.append({"metric": "r"} | pair | interval)
        if first != second:
            epsilon = float(np.clip(0.5 - 8 * gap, 0, 1))
            aso += [{"metric": "mse", "condition": each} | pair | {"epsilon": epsilon} for each in conditions]
    sizes = 2 ** random.integers(2, 9, 20)
    scores = 0.3 - 0.01 * (np.log2(sizes) - 5) ** 2 + random.normal(0, 0.005, 20)
    trials = {"trial": range(20), "model": encoders[0][0], "score": scores, "metric": "r", "seconds": 1.0}
    trials |= {"state": np.where(scores > 0.24, "complete", "stopped"), "best": scores == scores.max()}
    trials |= {"pca": sizes.astype(str), "lags": random.choice(["[1, 2]", "[1, 2, 3, 4]"], 20)}
    return {
        name: [pl.DataFrame(rows)] if rows else []
        for name, rows in {"comparisons": comparisons, "aso": aso, "search": trials}.items()
    }


def add_geometry(folder, geometries, atlas=None):
    record = {}
    for number, (subject, geometry) in enumerate(geometries.items()):
        paths = geometry.save(folder / "geometry" / str(number))
        record[subject] = {"files": [path.relative_to(folder).as_posix() for path in paths], "atlas": atlas}
    write_json(folder / "geometry.json", record)


def parcellation(parcels, millimetres):
    """Cells of MNI space around points on the cortex, numbered from the back of the left hemisphere."""
    from nilearn.datasets import load_fsaverage
    from scipy.spatial import KDTree

    cortex = np.vstack([part.coordinates for part in load_fsaverage()["pial"].parts.values()])
    centres = cortex[np.random.default_rng(0).choice(len(cortex), parcels, replace=False)]
    centres = centres[np.lexsort((centres[:, 1], centres[:, 0] > 0))]
    affine = np.diag([millimetres] * 3 + [1.0])
    affine[:3, 3] = -96, -132, -78
    shape = tuple(size // millimetres + 1 for size in (192, 228, 192))
    points = np.indices(shape).reshape(3, -1).T * millimetres + affine[:3, 3]
    inside = KDTree(cortex).query(points, distance_upper_bound=millimetres + 1)[0] < np.inf
    index = np.full(len(points), -1)
    index[inside] = KDTree(centres).query(points[inside])[1]
    return Geometry(Volume(shape, affine, True), index)
