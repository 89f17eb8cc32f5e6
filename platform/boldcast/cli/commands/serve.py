"""The command that serves the registered models."""

import signal
import threading
from contextlib import suppress
from typing import Annotated

import typer

from boldcast.cli.arguments import Verbose
from boldcast.errors import InputError


def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs $BOLDCAST_TOKEN.")] = "127.0.0.1",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A limit or size, such as max_upload_mb=100.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Serve the registered models over HTTP, with a page to try them on."""
    from boldcast.serving.running import serving

    if malformed := [setting for setting in settings or () if "=" not in setting]:
        raise InputError(f"--set: '{malformed[0]}' has no value; write KEY=VALUE")
    given = dict(setting.split("=", 1) for setting in settings or ())
    with suppress(KeyboardInterrupt), serving(host, port, given, verbose) as address:
        for ending in (signal.SIGINT, signal.SIGTERM):  # after Ray, which sets a handler of its own
            signal.signal(ending, signal.default_int_handler)
        typer.echo(f"Serving at {address}, with the API's pages at {address}/docs. Stop with Ctrl-C.")
        threading.Event().wait()


def add(app: typer.Typer) -> None:
    """Add the `serve` command to the application."""
    app.command()(serve)
