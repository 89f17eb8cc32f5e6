"""One trial of a search: ordinary fits, held to the epochs of the trials before it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Literal

import torch

from boldcast import storage
from boldcast.job.fit import Fit
from boldcast.models.model import Curve, watching_epochs
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import Outcome, remove_checkpoints

FEWEST_RIVALS = 2

Bars = dict[int, float]  # the validation loss that a trial must have reached by each of these epochs


@dataclass(frozen=True)
class TrialResult:
    state: Literal["complete", "stopped", "failed"]
    score: float | None = None  # only of a complete trial
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # the validation loss after each epoch of its first fit
    failure: str = ""


class _Stopped(BaseException):
    """Not an `Exception`, since it is no failure for `run_fits` to report."""


@dataclass(frozen=True)
class Trial:
    fits: list[Fit]
    metric: str
    bars: Bars

    @property
    def key(self) -> str:
        return storage.key_of([fit.key for fit in self.fits], self.metric, self.bars)

    @property
    def path(self) -> Path:
        return self.fits[0].folder / f"trial-{self.key}.json"

    def remembered(self) -> TrialResult | None:
        with suppress(FileNotFoundError, ValueError):
            return TrialResult(**storage.read_json(self.path))
        return None

    def run(self, device: torch.device) -> TrialResult:
        """A failure is not remembered, since its cause may pass."""
        start, first = time.monotonic(), self.fits[0]
        losses: list[float] = []

        def judge(curve: Curve) -> None:
            losses[:] = [epoch["validation"] for epoch in curve]
            for epoch, bar in self.bars.items():
                if epoch <= len(losses) and min(losses[:epoch]) > bar:
                    del losses[epoch:]
                    raise _Stopped

        try:
            with watching_epochs(judge):  # closed-form fits have no epochs, and share work if they go together
                failures = run_fits(self.fits if first.model.is_closed_form else [first], device)
            if not failures:
                curve = Outcome.load(first.folder).curve
                judge(curve[:-1])  # another search may have finished the fit, under other bars
                losses[:] = [epoch["validation"] for epoch in curve]
                failures = run_fits(self.fits, device)
            scores = [] if failures else self._scores()
            if not scores:
                failure = failures[0] if failures else f"its validation rows gave no {self.metric}"
                return TrialResult("failed", None, time.monotonic() - start, failure=failure)
            result = TrialResult("complete", fmean(scores), time.monotonic() - start, losses)
        except _Stopped:
            result = TrialResult("stopped", None, time.monotonic() - start, losses)
            remove_checkpoints(first)
        storage.write_json(self.path, asdict(result))
        return result

    def _scores(self) -> list[float]:
        """One for each subject."""
        rows = [row for fit in self.fits for row in Outcome.load(fit.folder).overall()]
        return [row["value"] for row in rows if (row["split"], row["metric"]) == ("test", self.metric)]


def bars_from(earlier: Sequence[TrialResult], grace: int) -> Bars:
    """Successive halving: at `grace` epochs and each doubling of that, the median of the trials that got so far."""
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
