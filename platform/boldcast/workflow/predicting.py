"""Batch prediction from files to files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from boldcast import storage
from boldcast.errors import InputError, Problems
from boldcast.pipeline.prediction import Predictor
from boldcast.pipeline.uploads import Tracks, group_inputs
from boldcast.report.tables import write_tsv
from boldcast.study.arrays import read_series
from boldcast.workflow.loading import load

FORMATS = (".tsv", ".npy", ".parquet")


def predict_files(
    model: str, arguments: Sequence[str], out: Path, allow_missing: bool, candidates: Sequence[str] = ()
) -> Iterator[tuple[Path, str]]:
    """Yields each file as it is written, with a description. A bad input does not stop the others."""
    predictor = load(model)
    if predictor.is_decoder and out.suffix == ".npy":
        raise InputError("--out: ranked segments are a table; use .tsv or .parquet")
    if candidates and not predictor.is_decoder:
        raise InputError(f"--candidates: {model} is an encoder, which has none; leave the option out")
    inputs = _bold_files(arguments) if predictor.is_decoder else group_inputs(arguments)
    if out.suffix in FORMATS and len(inputs) > 1:
        raise InputError(f"--out: {len(inputs)} inputs cannot share the file {out}; give a folder")
    sources = {path.resolve() for tracks in inputs.values() for path in tracks.values()}
    problems = Problems()
    for name, tracks in inputs.items():
        path = out if out.suffix in FORMATS else out / f"{name}.tsv"
        with problems.collect(name):
            if path.resolve() in sources:
                raise InputError(f"--out: the prediction would replace the input {path}; choose another place")
            if predictor.is_decoder:
                table = predictor.decode(_read_bold(tracks["bold"], predictor), None, 10, candidates, allow_missing)
                description = f"ranked segments for {table['time'].n_unique()} steps"
            else:
                bold = predictor.predict(features=None, allow_missing=allow_missing, **tracks)
                table = pl.DataFrame(bold, schema=predictor.targets, orient="row")
                description = f"{table.height} rows of {predictor.tr:g} s × {table.width} targets"
            _write(table, path)
            yield path, description
    problems.raise_any()


def _bold_files(arguments: Sequence[str]) -> dict[str, Tracks]:
    files = {Path(argument).stem: {"bold": Path(argument)} for argument in arguments}
    if len(files) < len(arguments):
        raise InputError("two inputs would share an output name; decode them separately")
    return files


def _read_bold(source: Path, predictor: Predictor) -> np.ndarray:
    values, names = read_series(source)
    if sorted(names) == sorted(predictor.targets):
        position = {name: index for index, name in enumerate(names)}
        values = values[:, [position[target] for target in predictor.targets]]
    return values


def _write(table: pl.DataFrame, path: Path) -> None:
    if path.suffix == ".tsv":
        return write_tsv(table, path)
    with storage.atomic(path) as scratch, scratch.open("wb") as file:
        np.save(file, table.to_numpy()) if path.suffix == ".npy" else table.write_parquet(file)
