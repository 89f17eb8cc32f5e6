"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job's YAML file.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go.  [default: results/<name>]")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key of the job.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show Ray's own logs.")]
