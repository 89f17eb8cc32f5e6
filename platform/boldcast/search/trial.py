"""One trial of a search: ordinary fits, whose validation loss is held to that of the trials before."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, median
from typing import Literal

from boldcast.fitting.fitter import Fitting
from boldcast.fitting.result import FitResult, remove_checkpoints
from boldcast.store.files import read_json, write_json
from boldcast.store.keys import key_of
from boldcast.work import Epoch, Failure, Worker, run_here

FEWEST_RIVALS = 2

Bars = dict[int, float]  # the validation loss that a trial must have reached by each of these epochs


@dataclass(frozen=True)
class TrialResult:
    """How a trial ended."""

    state: Literal["complete", "stopped", "failed"]
    score: float | None = None  # only of a complete trial
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # the validation loss after each epoch of its first fit
    failure: Failure | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """The fits of one setting, one for each cohort. What they call their test rows are training rows of the job."""

    number: int
    fittings: list[Fitting]
    metric: str
    bars: Bars

    def __str__(self) -> str:
        return "its setting"

    @cached_property
    def key(self) -> str:
        """A hash of all that the result depends on."""
        return key_of([each.key for each in self.fittings], self.metric, self.bars)

    def cost(self) -> float:
        """About how many seconds it takes on two cores."""
        return sum(each.cost() for each in self.fittings)

    def stored_result(self) -> TrialResult | None:
        """The result of an earlier run, if the store has it."""
        with suppress(FileNotFoundError, ValueError):
            return TrialResult(**read_json(self._path))
        return None

    def store_result(self, result: TrialResult) -> None:
        """Keep the result for later runs. A failure is not kept, since its cause may pass."""
        if result.state == "stopped":
            remove_checkpoints(self.fittings[0].fit)
        if not result.failure:
            write_json(self._path, asdict(result))

    def should_stop(self, result: TrialResult) -> bool:
        """Whether a result that `run` has reported is worse than its epoch's bar."""
        return result.state == "stopped" and min(result.losses) > self.bars[len(result.losses)]

    def run(self, worker: Worker, report: Callable[[TrialResult], None]) -> TrialResult:
        """Fit and score. At each epoch that has a bar, `report` gets the result as it would be if it stopped there.

        `report` stops the trial by raising something that is no `Exception`.
        """
        start, epochs_left, first = time.monotonic(), sorted(self.bars), self.fittings[0]

        def report_bars(losses: list[float]) -> None:
            while epochs_left and epochs_left[0] <= len(losses):
                report(TrialResult("stopped", None, time.monotonic() - start, losses[: epochs_left.pop(0)]))

        def on_epoch(epoch: Epoch) -> None:
            if not epoch.is_last:
                report_bars([each["validation"] for each in epoch.curve])

        # Closed-form fits have no epochs, and share work if they go together.
        worker.on_epoch, losses = on_epoch, []
        failures = _complete([first] if first.trains else self.fittings, worker)
        if not failures:
            losses = [each["validation"] for each in FitResult.load(first.fit.folder).curve]
            report_bars(losses[:-1])  # another search may have finished the fit, under other bars
            epochs_left.clear()
            failures = _complete(self.fittings, worker)
        if scores := [] if failures else self._scores():
            return TrialResult("complete", fmean(scores), time.monotonic() - start, losses)
        failure = failures[0] if failures else Failure("", f"its validation rows gave no {self.metric}")
        return TrialResult("failed", None, time.monotonic() - start, failure=failure)

    @property
    def _path(self) -> Path:
        return self.fittings[0].fit.folder / f"trial-{self.key}.json"

    def _scores(self) -> list[float]:
        """One for each subject."""
        rows = [row for each in self.fittings for row in FitResult.load(each.fit.folder).overall()]
        return [row["value"] for row in rows if (row["split"], row["metric"]) == ("test", self.metric)]


def _complete(fittings: Sequence[Fitting], worker: Worker) -> list[Failure]:
    return run_here([each for each in fittings if not each.is_done], worker)


def bars_from(earlier: Sequence[TrialResult], grace: int) -> Bars:
    """Return a bar at `grace` epochs and at each doubling of that: the median loss of the trials that got so far."""
    bars, epoch = {}, grace
    while epoch <= max((len(result.losses) for result in earlier), default=0):
        rivals = [
            min(result.losses[:epoch])
            for result in earlier
            if len(result.losses) >= epoch or (result.losses and result.state == "complete")
        ]
        if len(rivals) >= FEWEST_RIVALS:
            bars[epoch] = median(rivals)
        epoch *= 2
    return bars
