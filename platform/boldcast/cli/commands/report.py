"""The command that redraws a report, or compares jobs."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The results folders of finished jobs.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the page goes.  [default: DIR itself, or results/<A>-vs-<B>]"),
    ] = None,
) -> None:
    """Redraw a job's report, or compare several jobs on one page."""
    from boldcast.report import page

    typer.echo(f"Report: {page.report(folders, out)}")


def add(app: typer.Typer) -> None:
    """Add the `report` command to the application."""
    app.command()(report)
