"""The command that describes the job file."""

import json
from typing import Annotated

import typer


def schema(page: Annotated[bool, typer.Option("--page", help="As a Markdown reference instead.")] = False) -> None:
    """Print the job file's JSON Schema, for editors."""
    from boldcast.job.reference import job_schema, reference_page

    typer.echo(reference_page() if page else json.dumps(job_schema(), indent=1) + "\n", nl=False)


def add(app: typer.Typer) -> None:
    """Add the `schema` command to the application."""
    app.command()(schema)
