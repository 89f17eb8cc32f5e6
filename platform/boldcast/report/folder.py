"""Reading a results folder, of this version or an earlier one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs
import yaml

from boldcast.analyses.tables import FIT_COLUMNS, METRIC_COLUMNS, SCORE_COLUMNS
from boldcast.errors import InputError
from boldcast.job.changes import Change
from boldcast.job.notes import Note
from boldcast.report import earlier_releases
from boldcast.report.tables import FORMULA_MARK
from boldcast.store.files import read_json, write_json

PROVENANCE, RECORDS = "provenance.json", "records.json"


def _columns(text: str = "", numbers: str = "") -> dict[str, Any]:
    return dict.fromkeys(text.split(), pl.String) | dict.fromkeys(numbers.split(), pl.Float64)


PAIR = "metric model variation other_model other_variation"
TABLES: dict[str, dict[str, Any]] = {
    "metrics": METRIC_COLUMNS,
    "scores": SCORE_COLUMNS,
    "groups": FIT_COLUMNS | _columns("condition group target", "r mse"),
    "time_courses": FIT_COLUMNS | _columns("run target", "time predicted measured"),
    "lag_scores": FIT_COLUMNS | _columns(numbers="lag r"),
    "training_curves": FIT_COLUMNS | _columns(numbers="epoch loss validation"),
    "rank_curves": FIT_COLUMNS | _columns(numbers="k top_k"),
    "rank_chance": FIT_COLUMNS | _columns(numbers="k top_k"),
    "retrieved": FIT_COLUMNS
    | _columns("stimulus words best_stimulus best_words", "start end rank best_start best_end"),
    "attribution": FIT_COLUMNS | _columns("target", "frame attribution magnitude"),
    "partition": FIT_COLUMNS | _columns("target part", "variance"),
    "blocks": FIT_COLUMNS | _columns("metric run content", "block samples value"),
    "comparisons": _columns(f"{PAIR} unit", "difference low high units"),
    "aso": _columns(f"{PAIR} condition", "epsilon"),
    "search": _columns("model metric state", "score seconds") | {"trial": pl.Int64, "best": pl.Boolean},
}


@dataclass(frozen=True, eq=False)
class Folder:
    """A results folder, whose files are read when they are first needed."""

    path: Path
    _tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if missing := [name for name in ("metrics.tsv", "job.yaml") if not (self.path / name).is_file()]:
            raise InputError(
                f"{self.path} is not a results folder, as it has no {missing[0]}; give the --out of `boldcast run`"
            )

    def files(self) -> list[Path]:
        """Return all the files that the page depends on."""
        names = [*map(_file_of, TABLES), "job.yaml", "results.json", "geometry.json", PROVENANCE, RECORDS]
        paths = [self.path / name for name in names]
        paths += [path for subject in self._geometry for path in self.geometry_files(subject)]
        return [path for path in paths if path.is_file()]

    def table(self, name: str) -> pl.DataFrame:
        """Return a table, which is empty if the job did not make it. A value that is not finite is null."""
        if name not in self._tables:
            path, columns = self.path / _file_of(name), TABLES[name]
            with _reading(path):
                table = pl.DataFrame(schema=columns)
                if path.exists():
                    table = _read_metrics(path) if name == "metrics" else pl.read_parquet(path, glob=False)
                table = table.cast(columns).with_columns(pl.when(cs.float().is_finite()).then(cs.float()))  # type: ignore[arg-type]
            if "r_normalised" in table.columns and self.ceiling_floor:
                table = table.with_columns(pl.when(pl.col("ceiling") >= self.ceiling_floor).then("r_normalised"))
            self._tables[name] = table.drop_nulls("value") if name == "metrics" else table
        return self._tables[name]

    @cached_property
    def ceiling_floor(self) -> float | None:
        """Up to version 0.3.0, r was divided by this wherever the ceiling was lower. Those values are not shown."""
        return next(iter(self.table("metrics").filter(metric="ceiling_floor")["value"]), None)

    @cached_property
    def job_text(self) -> str:
        """The text of job.yaml."""
        with _reading(path := self.path / "job.yaml"):
            return path.read_text(encoding="utf-8")

    @cached_property
    def job(self) -> dict[str, Any]:
        """The contents of job.yaml."""
        with _reading(self.path / "job.yaml"):
            return dict(yaml.safe_load(self.job_text))

    @property
    def name(self) -> str:
        """The name of the job, or else of the folder."""
        return str(self.job.get("name") or self.path.resolve().name)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The text of the `notes`, and the version of each registered model in `models`."""
        return {"notes": [], "models": {}} | self._json("results.json") | self._json(PROVENANCE)

    def keep_provenance(self, notes: list[str], models: dict[str, int]) -> None:
        """Save the notes and the registered versions, for later redraws."""
        write_json(self.path / PROVENANCE, {"notes": notes, "models": models})

    def rescue_provenance(self) -> None:
        """Save what version 0.1.0 kept only on its page, before a redraw replaces that."""
        if not (self.path / PROVENANCE).exists() and (page := self.path / "report.html").exists():
            self.keep_provenance(*earlier_releases.provenance_of(page.read_text(encoding="utf-8", errors="replace")))

    @cached_property
    def notes(self) -> list[Note]:
        """The job's notes."""
        with _reading(self.path / RECORDS):
            kept = {note.text: note for note in (Note(**each) for each in self._json(RECORDS).get("notes", []))}
        return [kept.get(text) or earlier_releases.note_of(text) for text in self.provenance["notes"]]

    @cached_property
    def changes(self) -> dict[str, Change]:
        """What each variation that has metrics changes, by its label."""
        with _reading(self.path / RECORDS):
            kept = {label: Change(**each) for label, each in dict(self._json(RECORDS).get("variations", {})).items()}
        labels = self.table("metrics")["variation"].unique()
        return {label: kept.get(label) or earlier_releases.change_of(label) for label in labels}

    def geometry_files(self, subject: str) -> list[Path]:
        """Return the files that say where a subject's targets lie."""
        return [self.path / name for name in self._geometry.get(subject, {}).get("files", [])]

    def atlas(self, subject: str) -> str:
        """Return the file name of a subject's atlas, or blank if there is none."""
        return self._geometry.get(subject, {}).get("atlas") or ""

    def targets(self, subject: str) -> pl.Series:
        """Return a subject's targets, in the order in which its geometry numbers them."""
        found = [self.table(name).filter(subject=subject)["target"] for name in ("scores", "attribution")]
        return pl.concat(found).unique(maintain_order=True)

    @cached_property
    def _geometry(self) -> dict[str, dict[str, Any]]:
        return self._json("geometry.json")

    def _json(self, name: str) -> dict[str, Any]:
        with _reading(path := self.path / name):
            return dict(read_json(path)) if path.exists() else {}


def _file_of(table: str) -> str:
    return "metrics.tsv" if table == "metrics" else f"{table}.parquet"


def _read_metrics(path: Path) -> pl.DataFrame:
    """Read metrics.tsv, and remove the apostrophes that keep a spreadsheet from running a name."""
    table = pl.read_csv(path, separator="\t", infer_schema=False, glob=False)
    return table.with_columns(pl.all().str.replace(f"^'{FORMULA_MARK}", "$1"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, yaml.YAMLError, ValueError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read ({cause}); run its job again to rewrite it") from None
