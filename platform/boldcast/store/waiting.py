"""Doing the same with many files at once. Each mostly waits, on a network file system or on a bucket."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

FILES_AT_ONCE = 8


def map_at_once[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return the function's result for each item, in order. After an exception, no further item is begun."""
    with ThreadPoolExecutor(FILES_AT_ONCE) as threads:
        return list(threads.map(function, items))


def all_but[Item](is_done: Callable[[Item], object], items: Sequence[Item]) -> list[Item]:
    """Return the items for which `is_done` is false, in order."""
    return [item for item, done in zip(items, map_at_once(is_done, items), strict=True) if not done]
