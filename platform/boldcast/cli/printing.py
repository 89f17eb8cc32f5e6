"""The tables that commands end with."""

import shutil
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from boldcast.errors import some
from boldcast.fitting.result import unfinished
from boldcast.job.checking import Footprint, missing_runs
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.notes import Note
from boldcast.report.wording import model_label, noise_table, score_tables
from boldcast.store.buckets.path import BucketPath
from boldcast.study.clock import Study

if TYPE_CHECKING:
    from boldcast.report.results import Results

MOST_SUBJECTS = 12  # past this, only those that lack something are listed
MOST_FOLDS = 10
MOST_ROOMY_COLUMNS, NAME_WIDTH = 7, 8


def print_results(results: Results) -> None:
    """Print a job's scores, its notes, and where its models and report are."""
    for table in filter(None, [*score_tables(results.metrics), noise_table(results.metrics)]):
        _print_table(f"{table.title}, on test data", table.header, table.rows)
    _print_notes(results.notes)
    print(f"Registered: {some(results.models, 6)}")
    print(f"Report: {results.folder / 'report.html'}")


def print_runs(study: Study) -> None:
    """Print how many runs each subject has, and what it lacks."""
    rows: list[list[Any]] = []
    for subject, missing in missing_runs(study).items():
        sources = [run.bold for run in study.runs if run.subject == subject and run.bold]
        found = sum(all(path.exists() for path in source.paths) for source in sources)
        rows.append([subject, found, len(sources) - found, some(missing, 6)])
    if len(rows) > MOST_SUBJECTS:
        print(f"{len(rows)} subjects have {sum(row[1] for row in rows)} runs.")
        rows = [row for row in rows if any(row[2:])]
    if rows:
        _print_table("Runs", ["Subject", "Found", "File absent", "No run of"], rows)


def print_plan(inputs: Inputs, fits: Sequence[Fit]) -> None:
    """Print a job's features, fits and split, and the disk and memory that it needs."""
    study, catalogue = inputs.study, inputs.catalogue
    rows = sum(len(bold.usable_rows) for subject in inputs.subjects.values() for bold in subject.bold.values())
    minutes = sum(seconds for name, seconds in catalogue.durations.items() if not study.stimuli[name].is_recording) / 60
    print(f"{len(inputs.subjects)} subjects, {len(study.runs)} runs, {rows:,} rows; {minutes:,.1f} minutes of stimuli")
    features = [
        [name, inputs.job.features[name].kind, len(entries), sum(not entry.is_complete for entry in entries.values())]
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
            [
                name,
                len(own),
                len(unfinished(own)),
                _range([fit.partition.train.sum() for fit in own]),
                _range([fit.partition.test.sum() for fit in own]),
            ]
            for name, own in models.items()
        ],
    )
    firsts = list({fit.fold: fit for fit in reversed(fits)}.values())[::-1][:MOST_FOLDS]
    tested = {f"Fold {fit.fold}": _tested(fit, inputs.job.split.by) for fit in firsts}
    is_alike = len(tested) > 1 == len(set(tested.values()))
    for folds, what in [("Each fold", next(iter(tested.values())))] if is_alike else tested.items():
        print(f"{folds} tests {what}.")
    if inputs.gaps:
        print(f"{len(inputs.gaps)} runs do not end with their stimuli: {'; '.join(inputs.gaps[:3])}.")
    footprint = Footprint.of(inputs, fits)
    if isinstance(home := inputs.store.root, BucketPath):
        room = f"in {home}"
    else:
        free = shutil.disk_usage(next(path for path in (home, *home.parents) if path.exists())).free
        room = f"of {decimal(free)} free"
    print(f"Disk: about {decimal(int(footprint.disk))} more, {room}, besides pretrained models.")
    print(f"Memory: about {decimal(int(footprint.memory))} with the largest fit.")
    _print_notes(inputs.notes)


def _tested(fit: Fit, by: str) -> str:
    layout, test = fit.cohort.layout, fit.partition.test
    if by == "time":
        return f"{test.sum() / layout.inside.sum():.0%} of each stimulus"
    names = some(layout.names("session" if by == "session" else "subject" if by == "subject" else "group", test))
    if names and by == "subject":
        share = test.sum() / layout.having("subject", layout.names("subject", test)).sum()
        return f"{names}, on {share:.0%} of their rows: {some(layout.names('stimulus', test))}"
    return names or "nothing"


def _range(counts: list[int]) -> str:
    return f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,}–{max(counts):,}"


def _print_notes(notes: Iterable[Note | str]) -> None:
    for note in notes:
        print(f"Note: {note}")


def _print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells, console = [list(map(str, row)) for row in rows], Console(markup=False, highlight=False, emoji=False)
    needed = [max(map(len, [*name.split(), *(row[at] for row in cells)])) for at, name in enumerate(header) if at]
    # A table of many columns wraps its headings between their words, and gives the names the room that is left.
    is_packed = len(header) > MOST_ROOMY_COLUMNS and sum(needed) + len(header) + NAME_WIDTH < console.width
    padding = (0, 0 if is_packed else 1)
    table = Table(
        title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=padding, min_width=len(title)
    )
    table.add_column(header[0], overflow="fold")
    for name, width in zip(header[1:], needed, strict=True):
        table.add_column(name, justify="right", overflow="fold", width=width if is_packed else None)
    for row in cells:
        table.add_row(*row)
    console.print(table)
