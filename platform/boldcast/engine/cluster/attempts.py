"""A worker's side of the ledger."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray

from boldcast.engine.cluster.ledger import News, Slot, Suspect
from boldcast.errors import JobStopped
from boldcast.work import Failure, Report, Work

RETRIES = 100  # of a task; a backstop for deaths that no work is to blame for
LOOK_EVERY = 0.05  # seconds


@dataclass(frozen=True)
class Attempts:
    """Tells the ledger what a worker begins and ends, and asks it what to do next."""

    ledger: Any
    slot: int | None = None  # by default, a worker is known by its node

    def of[Item](
        self, items: Sequence[Item], suspect: Callable[[Item], Suspect], give_up: Callable[[Item], None]
    ) -> Iterator[Sequence[Item]]:
        """Yield the items to run: all together, or one by one if that has killed a worker. The rest go to `give_up`.

        What was yielded counts as a crash unless the loop goes on.
        """
        suspects = [suspect(item) for item in items]
        verdict = ray.get(self.ledger.begin.remote(suspects, self._place))
        if verdict == "separate":
            for item in items:
                yield from self.of([item], suspect, give_up)
        elif verdict == "give up":
            give_up(items[0])
        else:
            yield items
            ray.get(self.ledger.end.remote(suspects))

    def queued(self, work: Mapping[str, Work]) -> Iterator[Sequence[Work]]:
        """Yield batches from the queue until it is empty. `work` has all the stage's pieces, by their keys."""
        while keys := ray.get(self.ledger.take.remote(self.slot)):
            yield from self.of([work[key] for key in keys], lambda each: Suspect(each.key, each.key), self._give_up)

    def excuse(self) -> None:
        """Take the blame off what this worker has begun."""
        ray.get(self.ledger.excuse.remote(self._place))

    def explain(self, failure: Failure) -> None:
        """Leave the reason why this worker is about to end, for the case that its work is given up."""
        ray.get(self.ledger.explain.remote(self._place, failure))

    def post(self, news: News) -> None:
        """Pass something on to the driver."""
        ray.get(self.ledger.post.remote(news))

    def share(self, name: object, value: Any) -> None:
        """Leave a value for other processes."""
        ray.get(self.ledger.share.remote(name, value))

    def wait_for(self, names: Sequence[object]) -> list[Any]:
        """The values that others share under these names."""
        while None in (values := ray.get(self.ledger.shared.remote(names))):
            time.sleep(LOOK_EVERY)
        return values

    @contextmanager
    def passing_on_stops(self) -> Iterator[None]:
        """Give the driver the cause of a fault that ends the job, which Ray would bury in a traceback."""
        try:
            yield
        except JobStopped as error:
            self.post(Report("", Failure.of("", error)))
            raise

    @property
    def _place(self) -> Slot:
        return ray.get_runtime_context().get_node_id() if self.slot is None else self.slot

    def _give_up(self, work: Work) -> None:
        (explained,) = ray.get(self.ledger.shared.remote([("failure", work.key)]))
        self.post(Report(work.key, explained or Failure.crash(work)))
