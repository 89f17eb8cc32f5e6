"""Showing and pruning the caches."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from boldcast.store.pruning import Item


def show() -> None:
    """Show the size of each cache."""
    from rich.filesize import decimal

    from boldcast.store.home import Store
    from boldcast.store.pruning import cached_items, registry_size

    store = Store.configured()
    typer.echo(f"Caches in {store.root}")
    _print_items(cached_items(store))
    typer.echo(f"The MLflow store, which is never pruned, takes {decimal(registry_size(store))}.")


def prune(
    caches: Annotated[
        list[str] | None, typer.Argument(metavar="[CACHE]...", help="Such as features or fits.  [default: all]")
    ] = None,
    older_than: Annotated[
        float | None, typer.Option(metavar="DAYS", min=0, help="Remove what has not been used for this long.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Remove the least recently used, down to a size such as 20GB.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Empty the caches.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
) -> None:
    """Remove what killed jobs left behind, and whatever else the options pick."""
    from boldcast.store import pruning
    from boldcast.store.home import Store
    from boldcast.store.sizes import parse_size

    most_bytes = None if max_size is None else parse_size(max_size, "--max-size")
    if items := pruning.prune(Store.configured(), caches or [], older_than, most_bytes, everything, dry_run):
        typer.echo("Would remove" if dry_run else "Removed")
        _print_items(items)
    else:
        typer.echo("Nothing to remove. To remove more, use --older-than, --max-size or --all.")


def _print_items(items: Sequence[Item]) -> None:
    from rich.filesize import decimal

    groups = {cache: [item for item in items if item.cache == cache] for cache in {item.cache for item in items}}
    typer.echo(f"  {'Cache':<12}{'Items':>9}{'Size':>12}  Last used")
    for cache, own in [*sorted(groups.items()), ("total", items)]:
        used = max((item.used for item in own), default=0)
        day = f"{datetime.fromtimestamp(used):%Y-%m-%d}" if used else ""
        typer.echo(f"  {cache:<12}{len(own):>9,}{decimal(sum(item.size for item in own)):>12}  {day}")


def add(app: typer.Typer) -> None:
    """Add the `cache` commands to the application."""
    group = typer.Typer(help="Show and prune the caches.", rich_markup_mode=None)
    group.command()(show)
    group.command()(prune)

    @group.callback(invoke_without_command=True)
    def show_by_default(context: typer.Context) -> None:
        if not context.invoked_subcommand:
            show()

    app.add_typer(group, name="cache")
