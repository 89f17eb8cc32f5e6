"""Progress bars and messages, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn


def say(message: str, style: str | None = None) -> None:
    """Print a line for the user, with no markup read from it."""
    Console(stderr=True, soft_wrap=True).print(message, style=style, markup=False, highlight=False, emoji=False)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield the function that advances it. A log file gets a line for each tenth."""
    console = Console(stderr=True)
    columns = TextColumn(description, markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, TextColumn("left"), TimeRemainingColumn(), console=console, speed_estimate_period=600)
    bar.add_task(description, total=total)
    (task,) = bar.tasks

    def advance(amount: float) -> None:
        tenths = task.percentage // 10
        bar.advance(task.id, amount)
        if (
            not console.is_terminal
            and tenths < task.percentage // 10
            and task.time_remaining
            and task.time_remaining > 30
        ):
            say(f"{description}: {task.percentage:.0f}%, about {task.time_remaining / 60:.1f} min left")

    with bar:
        yield advance
