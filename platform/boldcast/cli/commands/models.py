"""The commands that look at the registry, and move its aliases."""

import json
from typing import Annotated

import typer

from boldcast.errors import WorkFailed
from boldcast.store.home import Store

AsJson = Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")]


def list_models(
    text: Annotated[str, typer.Argument(metavar="[TEXT]", help="Only the models with this in their name.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the registered models, with their aliases and test scores."""
    from boldcast.cli.model_tables import print_models
    from boldcast.registry import catalogue
    from boldcast.registry.client import connection

    with connection(Store.configured()) as client:
        models = [model for model in catalogue.list_models(client) if text in model["name"]]
    if as_json:
        typer.echo(json.dumps(models, indent=1))
    elif models:
        print_models(models)
    else:
        typer.echo(f"No model has '{text}' in its name." if text else "No model is registered; run a job first.")


def show(
    model: Annotated[str, typer.Argument(help="name, name@alias or name/version.")],
    as_json: AsJson = False,
    job: Annotated[bool, typer.Option("--job", help="Print the resolved job that fitted it instead.")] = False,
) -> None:
    """Show a version's scores, data, features, job and code version."""
    from boldcast.cli.model_tables import print_version
    from boldcast.registry import catalogue
    from boldcast.registry.client import connection

    with connection(Store.configured()) as client:
        found = catalogue.job_file(client, model) if job else catalogue.describe(client, model)
    if isinstance(found, str):
        typer.echo(found, nl=False)
    elif as_json:
        typer.echo(json.dumps(found, indent=1))
    elif found["kind"] == catalogue.UNREADABLE["kind"]:
        raise WorkFailed(f"the files of {model} are missing or damaged; run its job again")
    else:
        print_version(found)


def promote(
    name: Annotated[str, typer.Argument(help="The model's name.")],
    version: Annotated[str, typer.Argument(help="A number, or latest.")],
    alias: Annotated[str, typer.Argument(help="Such as champion.")],
) -> None:
    """Point NAME@ALIAS at a version."""
    from boldcast.registry import versions
    from boldcast.registry.client import connection

    with connection(Store.configured()) as client:
        before, now = versions.promote(client, name, version, alias)
    typer.echo(f"{name}@{alias} is version {now}" + (f"; it was {before}." if before not in (None, now) else "."))


def ui(port: Annotated[int, typer.Option(min=0, max=65535, help="On this machine's loopback address.")] = 5000) -> None:
    """Open MLflow's pages for this store."""
    from boldcast.registry.client import connection
    from boldcast.registry.pages import page_server

    with connection(Store.configured()) as client:  # makes the database if it is new, and fails if it cannot be reached
        address = client.address
    if address.is_served:
        typer.echo(f"This store's server has the pages: {address}")
        return
    server = page_server(address, client.store, port)
    typer.echo(f"MLflow's pages for {address} are at http://{server.host}:{server.port} until you press Ctrl-C.")
    server.serve_forever()


def add(app: typer.Typer) -> None:
    """Add the `models` commands and `ui` to the application."""
    models = typer.Typer(help="List, show and promote registered models.", no_args_is_help=True, rich_markup_mode=None)
    models.command("list")(list_models)
    models.command()(show)
    models.command()(promote)
    app.add_typer(models, name="models")
    app.command()(ui)
