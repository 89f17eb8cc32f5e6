"""Grouping concurrent requests into batches."""

import asyncio
from collections.abc import Callable, Sequence


class Batcher[Item, Result]:
    """Runs `work` on a thread, one batch at a time. A batch is what arrived during the last one, so none waits to fill.

    `work` returns an exception in the place of an item that failed. The sizes in a batch add up to at most `capacity`,
    unless it has one item. A batch no larger than `inline_size` is not worth a thread, and runs in the event loop.
    """

    def __init__(
        self, work: Callable[[list[Item]], Sequence[Result | Exception]], capacity: int, inline_size: int = 0
    ) -> None:
        self.work, self.capacity, self.inline_size = work, capacity, inline_size
        self.waiting: dict[asyncio.Future[Result], tuple[Item, int]] = {}
        self.worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item, size: int = 1) -> Result:
        """Return the item's result once its batch has run, or raise its exception."""
        if size <= self.inline_size and not self.worker:  # at once, since a turn of the loop lets Serve call its proxy
            (result,) = self.work([item])
            if isinstance(result, Exception):
                raise result
            return result
        answer = asyncio.get_running_loop().create_future()
        self.waiting[answer] = item, size
        self.worker = self.worker or asyncio.create_task(self._drain())
        try:
            return await answer
        finally:
            self.waiting.pop(answer, None)  # its client may have left

    async def _drain(self) -> None:
        while self.waiting:
            batch, size = self._take()
            items = list(batch.values())
            try:
                results = self.work(items) if size <= self.inline_size else await asyncio.to_thread(self.work, items)
            except Exception as error:
                results = [error] * len(batch)
            for answer, result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_exception(result) if isinstance(result, Exception) else answer.set_result(result)
        self.worker = None

    def _take(self) -> tuple[dict[asyncio.Future[Result], Item], int]:
        batch: dict[asyncio.Future[Result], Item] = {}
        total = 0
        for answer, (item, size) in list(self.waiting.items()):
            if batch and total + size > self.capacity:
                break
            batch[answer], total = item, total + size
            del self.waiting[answer]
        return batch, total
