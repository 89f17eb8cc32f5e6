"""Overlapping the steps of a loop with a second thread, so that a GPU does not wait for decoding or for the disk."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, none of which is None, while the next one is being made."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def map_behind[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the function's results in order. It works on each item while the next one is being made."""
    with ThreadPoolExecutor(1) as thread:
        last = None
        for item in items:
            last, before = thread.submit(function, item), last
            if before:
                yield before.result()
        if last:
            yield last.result()
