"""The base of every analysis, and the running of those that a job wants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import polars as pl

from boldcast.analyses import tables
from boldcast.analyses.stored import StoredTable
from boldcast.fitting.result import ALL, FitResult
from boldcast.job.analyses import AnalysisRequirements, every_analysis
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.notes import Note


@dataclass
class Analysed:
    """The results of a job's finished fits, and what analyses have added to them."""

    results: Mapping[Fit, FitResult]
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # by file name, without its suffix
    columns: dict[tuple[Fit, str], dict[str, np.ndarray]] = field(default_factory=dict)  # by fit and subject
    further_metrics: dict[Fit, FitResult] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    @property
    def metrics(self) -> pl.DataFrame:
        """The fits' own metrics, followed by those of the analyses."""
        return pl.concat([tables.metrics_table(self.results), tables.metrics_table(self.further_metrics)])

    def add_columns(self, fit: Fit, subject: str, **columns: np.ndarray) -> None:
        """Add columns of shape (targets,) to a subject's rows of the table `scores`."""
        self.columns.setdefault((fit, subject), {}).update(columns)

    def add_metrics(self, fit: Fit, subject: str, values: Mapping[str, Any]) -> None:
        """Add metrics that describe all of a subject's test rows."""
        numbers = {name: float(value) for name, value in values.items()}
        self.further_metrics.setdefault(fit, FitResult()).add(subject, ALL, ALL, numbers)

    def add_note(self, text: str) -> None:
        """Add a remark for the user."""
        self.notes.append(Note("analysis", text))


class Analysis(AnalysisRequirements):
    """Something that is computed from finished fits. To add one, subclass this and list it in `job/analyses.py`.

    A subclass gives `name` and `add_to`, and names the `tables` that it writes. It says what it needs of the plan with
    `lacks`, `refusal`, `further_variations` and `compares_subjects`. If its computation is slow, it also gives `work`.
    """

    tables: ClassVar[tuple[str, ...]] = ()  # a job that does not fill one removes an earlier job's file

    def work(self, inputs: Inputs, fits: Sequence[Fit]) -> Sequence[StoredTable]:
        """Return the tables that must be computed and stored before `add_to`, given the finished fits."""
        return []

    def add_to(self, analysed: Analysed, stored: Sequence[Any]) -> None:
        """Add the tables, columns, metrics and notes. `stored` has the pieces of `work` that finished."""
        raise NotImplementedError


def plan_analyses(inputs: Inputs, fits: Sequence[Fit]) -> list[StoredTable]:
    """Return the stored work of all the analyses that the job wants."""
    return [each for analysis in _asked(inputs) for each in analysis.work(inputs, fits)]


def analyse(inputs: Inputs, results: Mapping[Fit, FitResult], finished: Sequence[StoredTable]) -> Analysed:
    """Make every table and note of a job, from its finished fits and the work of `plan_analyses` that finished."""
    analysed = Analysed(results, {name: pl.DataFrame() for each in every_analysis() for name in each.tables})
    analysed.notes += inputs.notes
    analysed.notes += [Note("fit", f"{fit.name}: {note}") for fit, result in results.items() for note in result.notes]
    for analysis in _asked(inputs):
        analysis.add_to(analysed, [each for each in finished if each.analysis == analysis.name])
    analysed.tables |= tables.fit_tables(results, analysed.columns)
    analysed.notes = list({note.text: note for note in analysed.notes}.values())
    return analysed


def _asked(inputs: Inputs) -> list[Analysis]:
    return [analysis for analysis in every_analysis() if analysis.is_asked(inputs.job)]


def lacks_encoder(fits: Sequence[Fit]) -> str | None:
    """Return what `Analysis.lacks` should for an analysis of encoders."""
    return "an encoder" if all(fit.decodes for fit in fits) else None


def refusal_without_decoder(key: str, fits: Sequence[Fit]) -> str | None:
    """Return what `Analysis.refusal` should for an analysis of decoders, which the job's `key` asks for."""
    if any(fit.decodes for fit in fits):
        return None
    return f"{key}: this is for decoders, and the job has none; add one, or remove it"
