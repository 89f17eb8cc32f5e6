"""What one or several results folders hold. The page is drawn from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from boldcast.analyses.comparisons import difference_over_blocks, difference_over_subjects
from boldcast.analyses.summaries import against_noise, by_subject, chance_of, with_chance
from boldcast.evaluation.intervals import Difference
from boldcast.job.changes import Change
from boldcast.report.folder import TABLES, Folder
from boldcast.report.wording import model_label

OVERALL = {"condition": "all", "group": "all"}
MOST_LEADING = 8


@dataclass(frozen=True, eq=False)
class Findings:
    """The tables of one or more jobs, joined. A `label` names each row's model, variation and, if needed, job."""

    jobs: dict[str, Folder]
    tables: dict[str, pl.DataFrame]
    origins: dict[str, tuple[Folder, str]]  # for each model, its folder and its name there

    @staticmethod
    def of(folders: Sequence[Folder]) -> Findings:
        """Read and join the tables of these folders."""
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
        """Return the test rows of a metric, each with its `chance` if it has one."""
        rows = self["metrics"].filter(pl.col("metric").is_in([metric, chance_of(metric)]), split="test")
        return with_chance(rows).filter(metric=metric)

    @cached_property
    def subject_scores(self) -> pl.DataFrame:
        """Each subject's overall test scores and chance levels, averaged over folds and seeds."""
        return _labelled(with_chance(by_subject(self["metrics"])), "")

    @cached_property
    def against_noise(self) -> pl.DataFrame:
        """Each encoder's significance and noise ceiling, summarised over subjects."""
        return _labelled(against_noise(self["metrics"]), "")

    def ranked(self, metric: str) -> pl.DataFrame:
        """Return label, model, variation, value and subjects for a metric, with the highest value first."""
        scores = self.subject_scores.filter(metric=metric).group_by("label", "model", "variation", maintain_order=True)
        return scores.agg(pl.col("value").mean(), subjects=pl.len()).sort("value", descending=True, maintain_order=True)

    def leading(self, metric: str, most: int = MOST_LEADING) -> list[str]:
        """Return the labels that crowded figures show: the best, and then each model as written."""
        ranked = enumerate(self.ranked(metric).select("label", "model", "variation").rows())
        return [label for place, (label, *entry) in ranked if not (place and self.change_of(*entry).key)][:most]

    def change_of(self, model: str, variation: str) -> Change:
        """Return what a variation of a model changes."""
        return self.origins[model][0].changes[variation]

    def lead(self, metric: str, label: str, other: str) -> Difference:
        """Return how far one model is ahead of another, with a paired interval if they had the same test data."""
        recorded = self["comparisons"].filter(metric=metric, label=label, other_label=other)
        for row in recorded.select(Difference._fields).rows():
            return Difference(*row)
        if self.same_test_data(metric, label, other):
            blocks, scores = (
                [table.filter(metric=metric, label=name) for name in (label, other)]
                for table in (self["blocks"], self.subject_scores)
            )
            return difference_over_blocks(*blocks) or difference_over_subjects(*scores)
        overall = dict(self.ranked(metric).select("label", "value").rows())
        return Difference(overall[label] - overall[other], None, None, "", 0)

    def same_test_data(self, metric: str, label: str, other: str) -> bool:
        """Return whether two models had the same subjects, stimuli and number of targets or candidates."""

        def tested(name: str) -> tuple:
            rows = self["metrics"].filter(split="test", label=name)
            sizes = rows.filter(metric="targets" if metric == "r" else "candidates", **OVERALL)
            split = self.folder_of(name).job.get("split", {})
            chosen = [split.get(key) for key in ("by", "test", "folds")] if split.get("by") == "time" else None
            return set(rows.select("subject", "group").rows()), set(sizes.select("subject", "value").rows()), chosen

        return tested(label) == tested(other)

    def folder_of(self, label: str) -> Folder:
        """Return the folder that a label comes from."""
        return self.origins[self["metrics"].filter(label=label)["model"][0]][0]


def among(table: pl.DataFrame, labels: Sequence[str]) -> pl.DataFrame:
    """Return the rows that have these labels, in the order of the labels."""
    return pl.DataFrame({"label": labels}, {"label": pl.String}).join(table, "label", maintain_order="left_right")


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
