"""The commands that run a job, or a part of one."""

from pathlib import Path
from typing import Annotated

import typer

import boldcast
from boldcast.cli.arguments import JobFile, Out, Overrides, Verbose
from boldcast.errors import InputError

OUT = Path("predictions")


def demo(out: Out = None, overrides: Overrides = None, verbose: Verbose = False) -> None:
    """Simulate a small study and run the whole pipeline on it."""
    from boldcast.api.demo import run_demo
    from boldcast.cli.printing import print_results

    print_results(run_demo(out, overrides or (), verbose))


def init(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="A ready job. Leave it out to list them.")] = "",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: <preset>.yaml]")] = None,
) -> None:
    """Write a commented job file to start from."""
    from boldcast.job import document
    from boldcast.store.buckets.path import as_path
    from boldcast.store.files import write_text

    if not preset:
        raise InputError(
            f"name a preset to start from: {', '.join(document.presets())}; for a study of your own, take encoding "
            "or decoding, which use the recommended models"
        )
    text, path = document.preset(preset).read_text(encoding="utf-8"), as_path(out or f"{preset}.yaml", "--out")
    if path.exists():
        raise InputError(f"{path} already exists; move it, or choose another name with --out")
    write_text(path, text)
    typer.echo(f"Wrote {path}. Point its study.root at your data.")


def check(job: JobFile, out: Out = None, overrides: Overrides = None) -> None:
    """Show a job's runs, mistakes, plan and required resources, from headers alone."""
    from boldcast.api import check as checking
    from boldcast.cli.printing import print_plan, print_runs

    print_plan(*checking.check(job, overrides or (), print_runs))


def fetch(job: JobFile, out: Out = None, overrides: Overrides = None) -> None:
    """Download a job's pretrained models, so that it runs without the internet."""
    from boldcast.api.fetch import fetch_models

    for name, size in fetch_models(job, overrides or ()).items():
        typer.echo(f"{name}: {size / 1e6:,.0f} MB of weights ready" if size else f"{name}: nothing to download")


def prepare(job: JobFile, out: Out = None, overrides: Overrides = None, verbose: Verbose = False) -> None:
    """Do what needs no GPU first: hash the files, download the models and prepare the BOLD."""
    from boldcast.api import prepare as preparing

    inputs = preparing.prepare(job, out, overrides or (), verbose)
    typer.echo(f"{len(inputs.study.stimuli)} stimuli and {len(inputs.headers)} runs of BOLD are ready.")


def extract(job: JobFile, out: Out = None, overrides: Overrides = None, verbose: Verbose = False) -> None:
    """Compute a job's features only."""
    for name, folder in boldcast.extract(job, out, overrides or (), verbose).items():
        typer.echo(f"{name}: {folder}")


def run(job: JobFile, out: Out = None, overrides: Overrides = None, verbose: Verbose = False) -> None:
    """Extract, fit, score, register and report: whatever is not yet done."""
    from boldcast.cli.printing import print_results

    print_results(boldcast.run(job, out, overrides or (), verbose))


def predict(
    model: Annotated[str, typer.Argument(help="name, name@alias or name/version.")],
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Media, words or TRACK=FILE; BOLD for a decoder.")
    ],
    out: Annotated[Path, typer.Option(help="A folder or, for one input, a .tsv, .npy, .parquet or .gii file.")] = OUT,
    allow_missing: Annotated[bool, typer.Option("--allow-missing", help="Count a missing track as absent.")] = False,
    candidates: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="For a decoder: new stimuli to choose among.")
    ] = None,
    tail: Annotated[bool, typer.Option(help="Run on after the stimulus, until the response is over.")] = True,
) -> None:
    """Run a registered model on new files."""
    from boldcast.api.predict import predict_files

    for path, description in predict_files(model, inputs, out, allow_missing, candidates or (), tail):
        typer.echo(f"{path}: {description}")


def add(app: typer.Typer) -> None:
    """Add the commands that run a job, or a part of one, to the application."""
    for command in (demo, init, check, fetch, prepare, extract, run, predict):
        app.command()(command)
