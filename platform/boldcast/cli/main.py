"""The commands. Each imports its work when it runs, so that `--help` answers at once."""

import atexit
import gc
import io
import sys
from importlib import import_module
from pkgutil import iter_modules

import typer

from boldcast.cli import commands
from boldcast.errors import BoldcastError, InputError

MOST_PROBLEMS_SHOWN = 50
COLLECT_EVERY = 100_000  # new objects; at Python's 700, collections slow the import of torch and MLflow

app = typer.Typer(
    help="Brain encoding and decoding with naturalistic stimuli.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{module.name}").add(app)


def _skip_last_collection() -> None:
    """Skip the collection at exit, which walks all of torch's objects, unless triton would then report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the command line. A mistake in the input exits with status 2, and failed work with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # batch jobs often run in an ASCII locale
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(_skip_last_collection)
    try:
        app()
    except BoldcastError as error:
        for problem in error.problems[:MOST_PROBLEMS_SHOWN]:
            typer.secho(f"Error: {problem}", err=True, fg="red")
        if hidden := len(error.problems[MOST_PROBLEMS_SHOWN:]):
            typer.secho(f"There are {hidden} more errors.", err=True, fg="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:  # a full disk, or a folder that cannot be written
        typer.secho(f"Error: {error}. What was finished is kept.", err=True, fg="red")
        sys.exit(1)
