"""What one or several results folders hold. The page is drawn from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from boldcast.report.folder import TABLES, Folder
from boldcast.report.tables import against_noise, by_subject, chance_of, with_chance
from boldcast.report.wording import model_label

OVERALL = {"condition": "all", "group": "all"}
MOST_LEADING = 8


@dataclass(frozen=True, eq=False)
class Findings:
    """Each table of fits has a `label`, which names its model and variation and, in a comparison, its job."""

    jobs: dict[str, Folder]
    tables: dict[str, pl.DataFrame]
    origins: dict[str, tuple[Folder, str]]  # for each model, its folder and its name there

    @staticmethod
    def of(folders: Sequence[Folder]) -> "Findings":
        jobs = dict(zip(_job_names(folders), folders, strict=True))
        prefixes = {name: f"{name}: " if len(jobs) > 1 else "" for name in jobs}
        tables = {
            table: pl.concat(
                [_labelled(folder.table(table), prefixes[name]) for name, folder in jobs.items()],
                how="diagonal_relaxed",
            )
            for table in TABLES
            if table != "search"
        }
        origins = {
            prefixes[name] + model: (folder, model)
            for name, folder in jobs.items()
            for model in folder.table("metrics")["model"].unique()
        }
        return Findings(jobs, tables, origins)

    def __getitem__(self, table: str) -> pl.DataFrame:
        return self.tables[table]

    def test(self, metric: str) -> pl.DataFrame:
        """With each row's `chance`, for a decoder."""
        rows = self["metrics"].filter(pl.col("metric").is_in([metric, chance_of(metric)]), split="test")
        return with_chance(rows).filter(metric=metric)

    @cached_property
    def subject_scores(self) -> pl.DataFrame:
        return _labelled(with_chance(by_subject(self["metrics"])), "")

    @cached_property
    def against_noise(self) -> pl.DataFrame:
        return _labelled(against_noise(self["metrics"]), "")

    def ranked(self, metric: str) -> pl.DataFrame:
        """label, model, variation, value, subjects; the highest first."""
        scores = self.subject_scores.filter(metric=metric).group_by("label", "model", "variation", maintain_order=True)
        return scores.agg(pl.col("value").mean(), subjects=pl.len()).sort("value", descending=True, maintain_order=True)

    def leading(self, metric: str, most: int = MOST_LEADING) -> list[str]:
        """The labels that get a place in crowded figures: the best, and each model as written; the best first."""
        is_leading = pl.col("variation").is_in(["base", "ensemble"]) | (pl.int_range(pl.len()) == 0)
        return self.ranked(metric).filter(is_leading)["label"].to_list()[:most]

    def folder_of(self, label: str) -> Folder:
        return self.origins[self["metrics"].filter(label=label)["model"][0]][0]


def among(table: pl.DataFrame, labels: Sequence[str]) -> pl.DataFrame:
    """The rows with these labels, in their order."""
    return pl.DataFrame({"label": labels}, {"label": pl.String}).join(table, "label", maintain_order="left_right")


def averaged(table: pl.DataFrame, keys: Sequence[str], *columns: str) -> pl.DataFrame:
    """Means for each of `keys`, in which every subject counts once however many folds and seeds they have."""
    means = pl.col(*columns).mean()
    subjects = table.group_by(list(dict.fromkeys([*keys, "subject"])), maintain_order=True).agg(means)
    return subjects.group_by(keys, maintain_order=True).agg(means)


def _job_names(folders: Sequence[Folder]) -> list[str]:
    """The shortest kind of name that tells the folders apart."""
    paths = [folder.path.resolve() for folder in folders]
    kinds = [[folder.name for folder in folders], [path.name for path in paths]]
    kinds += [[str(Path(*path.parts[-2:])) for path in paths], list(map(str, paths))]
    return next(names for names in kinds if len(set(names)) == len(folders))


def _labelled(table: pl.DataFrame, prefix: str) -> pl.DataFrame:
    for side in ("", "other_") if "other_model" in table.columns else ("",):
        keys = [f"{side}model", f"{side}variation"]
        table = table.with_columns((prefix + pl.col(keys[0])).alias(keys[0])) if prefix else table
        names = table.select(keys).unique()
        labels = pl.Series(f"{side}label", [model_label(*row) for row in names.rows()], pl.String)
        table = table.join(names.with_columns(labels), keys, maintain_order="left")
    return table
