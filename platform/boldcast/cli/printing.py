"""The tables that commands end with."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from boldcast.errors import some
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.pipeline.outcome import unfinished
from boldcast.report.results import Results
from boldcast.report.wording import model_label, score_tables


def print_results(results: Results) -> None:
    for table in score_tables(results.metrics):
        _print_table(f"{table.title}, on test data", table.header, table.rows)
    _print_notes(results.notes)
    print(f"Registered: {some(results.models, 6)}")
    print(f"Report: {results.folder / 'report.html'}")


def print_plan(inputs: Inputs, fits: Sequence[Fit]) -> None:
    study, catalogue = inputs.study, inputs.catalogue
    rows = sum(len(bold.usable_rows) for subject in inputs.subjects.values() for bold in subject.bold.values())
    minutes = sum(seconds for name, seconds in catalogue.durations.items() if not study.stimuli[name].is_recording) / 60
    print(f"{len(inputs.subjects)} subjects, {len(study.runs)} runs, {rows:,} rows; {minutes:,.1f} minutes of stimuli")
    features = [
        [name, inputs.job.features[name].kind, len(entries), sum(not entry.path.exists() for entry in entries.values())]
        for name, entries in catalogue.features.items()
    ]
    _print_table("Features", ["Feature", "Kind", "Stimuli", "To compute"], features)
    models: dict[str, list[Fit]] = {}
    for fit in fits:
        models.setdefault(model_label(fit.name, fit.variation), []).append(fit)
    _print_table(
        f"Fits, split by {inputs.job.split.by}",
        ["Model", "Fits", "To fit", "Training rows", "Test rows"],
        [
            [name, len(own), len(unfinished(own))]
            + [_range([getattr(fit.partition, side).sum() for fit in own]) for side in ("train", "test")]
            for name, own in models.items()
        ],
    )
    _print_notes(inputs.notes)


def _range(counts: list[int]) -> str:
    return f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,}–{max(counts):,}"


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}")


def _print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False).print(table)
