"""A piece of work, the process that it runs in, and what came of it. The engine decides where that process is."""

import math
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from boldcast.errors import BoldcastError, JobStopped, describe

if TYPE_CHECKING:
    import torch

MOST_CRASHES = 2

Curve = list[dict[str, float]]  # the loss and the validation score of each epoch


@dataclass(frozen=True)
class Failure:
    """Why a piece of work did not finish.

    A `refusal` is one of boldcast's own errors, and an `error` is any other exception. After a `crash` the worker was
    dead, and a `stop` is a fault that ends the whole job.
    """

    work: str  # blank if the cause names it
    cause: str
    kind: Literal["refusal", "error", "crash", "stop"] = "refusal"

    @staticmethod
    def of(work: object, error: Exception) -> Failure:
        """The failure that an exception amounts to."""
        if isinstance(error, JobStopped):
            return Failure("", str(error), "stop")
        return Failure(str(work), describe(error), "refusal" if isinstance(error, BoldcastError) else "error")

    @staticmethod
    def crash(work: object) -> Failure:
        """The failure of work that is given up because its workers keep dying."""
        cause = f"killed its worker {MOST_CRASHES} times, and was given up; check it, or give the job more memory"
        return Failure(str(work), cause, "crash")

    def __str__(self) -> str:
        return (" " if self.kind == "crash" else ": ").join(filter(None, [self.work, self.cause]))

    def raise_if_stop(self) -> None:
        """End the job, if this is a fault that all further work would meet."""
        if self.kind == "stop":
            raise JobStopped(self.cause)


class Report(NamedTuple):
    """A worker's word that a piece of work has ended, with its failure if it had one."""

    key: str
    failure: Failure | None = None


class Epoch(NamedTuple):
    """A trained fit's progress, at the end of one of its epochs."""

    model: str
    curve: Curve
    is_last: bool


class SaveRequests:
    """Asks a training loop for a checkpoint, because the job is about to end. These come from the process's SIGTERM."""

    _is_received = False

    @contextmanager
    def heeded(self) -> Iterator[None]:
        """Hold SIGTERM back, for a block that looks at `is_pending` often and then calls `answer`."""
        self._handler = signal.getsignal(signal.SIGTERM)
        if threading.current_thread() is not threading.main_thread() or self._handler in (None, signal.SIG_IGN):
            yield
            return
        signal.signal(signal.SIGTERM, self._receive)
        try:
            yield
        finally:
            self._pass_on()

    def is_pending(self) -> bool:
        """Whether a checkpoint is wanted now."""
        return self._is_received

    def answer(self) -> None:
        """Say that the checkpoint is written. Training goes on, unless this raises or the process is ended."""
        self._pass_on()
        signal.signal(signal.SIGTERM, self._receive)

    def _receive(self, number: int, frame: object) -> None:
        self._is_received = True

    def _pass_on(self) -> None:
        signal.signal(signal.SIGTERM, self._handler)
        if self._is_received:
            self._is_received = False
            signal.raise_signal(signal.SIGTERM)


@dataclass
class Worker:
    """What a process offers to the work that runs in it."""

    uses_gpu: bool = False
    rank: int = 0  # among the `group_size` workers that share each trained fit
    group_size: int = 1
    on_epoch: Callable[[Epoch], None] = lambda epoch: None  # it can stop the fit by raising
    save_requests: SaveRequests = field(default_factory=SaveRequests)
    _kept: tuple[object, Any] | None = field(default=None, init=False)

    @cached_property
    def device(self) -> torch.device:
        """The GPU, if the worker may use one, and otherwise the processor."""
        import torch

        from boldcast.devices import best_device

        return best_device() if self.uses_gpu else torch.device("cpu")

    def require_working(self, work: object) -> None:
        """After `work` has failed, raise a `GpuFault` if all further work in this process would fail too."""
        if self.uses_gpu:
            from boldcast.devices import require_working

            require_working(self.device, work)

    def keep(self, identity: object, load: Callable[[], Any]) -> Any:
        """`load()`, or what it gave the last time if that had an equal `identity`. Only one thing is kept."""
        if self._kept is None or self._kept[0] != identity:
            self._kept = None  # freed before its successor is loaded
            self._kept = identity, load()
        return self._kept[1]


class Work:
    """The computation of one stored artifact, such as a fit or a run's prepared BOLD.

    A subclass gives `key`, `is_done`, `__str__` for messages, and either `run` or `run_together`. It gives `cost` so
    that small amounts of it can run without Ray.
    """

    uses_device: ClassVar[bool] = True

    @property
    def key(self) -> str:
        """The key of the artifact."""
        raise NotImplementedError

    @property
    def is_done(self) -> bool:
        """Whether the store has the whole artifact."""
        raise NotImplementedError

    @property
    def batch_key(self) -> str:
        """Equal for the pieces that `run_together` should get in one call."""
        return self.key

    @property
    def trains(self) -> bool:
        """Whether it is gradient descent, which Ray Train runs."""
        return False

    def cost(self) -> float:
        """About how many seconds it takes on two cores."""
        return math.inf

    def run(self, worker: Worker) -> None:
        """Compute the artifact and store it."""
        raise NotImplementedError

    @classmethod
    def run_together(cls, batch: Sequence[Self], worker: Worker) -> Iterator[None]:
        """Run the pieces in order, and yield as each is stored."""
        for each in batch:
            each.run(worker)
            yield

    def failure(self, error: Exception) -> Failure:
        """How an exception from this work is reported."""
        return Failure.of(self, error)


def batches(work: Iterable[Work]) -> list[list[Work]]:
    """The pieces, grouped by their `batch_key`."""
    grouped: dict[str, list[Work]] = {}
    for each in work:
        grouped.setdefault(each.batch_key, []).append(each)
    return list(grouped.values())


def run_batch(batch: Sequence[Work], worker: Worker) -> Iterator[Report]:
    """Run one batch, and report each piece as it ends. One that fails does not stop the others, but a GPU does."""
    waiting = list(batch)
    while waiting:
        try:
            for _ in waiting[0].run_together(list(waiting), worker):
                yield Report(waiting.pop(0).key)
        except Exception as error:
            worker.require_working(failed := waiting.pop(0))
            yield Report(failed.key, failed.failure(error))


def run_here(work: Iterable[Work], worker: Worker, on_report: Callable[[Report], None] | None = None) -> list[Failure]:
    """Run the work in this process, and return what failed."""
    failures = []
    for report in (report for batch in batches(work) for report in run_batch(batch, worker)):
        if report.failure:
            report.failure.raise_if_stop()
            failures.append(report.failure)
        if on_report:
            on_report(report)
    return failures
