"""The command that searches a job's settings."""

import typer

import boldcast
from boldcast.cli.arguments import JobFile, Out, Overrides, Verbose


def tune(job: JobFile, out: Out = None, overrides: Overrides = None, verbose: Verbose = False) -> None:
    """Search the job's settings, then refit, score and register the best."""
    from boldcast.api.tune import BEST_JOB
    from boldcast.cli.printing import print_results

    print_results(results := boldcast.tune(job, out, overrides or (), verbose))
    typer.echo(f"Best job: {results.folder / BEST_JOB}")


def add(app: typer.Typer) -> None:
    """Add the `tune` command to the application."""
    app.command()(tune)
