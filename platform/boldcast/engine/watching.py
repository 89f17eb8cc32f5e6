"""Following fits from the driver, by the files that they leave."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from boldcast import monitoring
from boldcast.job.fit import Fit
from boldcast.pipeline.outcome import Outcome, checkpoint_file, is_finished

POLL_EVERY = 0.3


@contextmanager
def watching(fits: Sequence[Fit], advance: Callable[[float], None]) -> Iterator[None]:
    """Report fits as their manifests appear. Those that have none when the block ends have failed."""
    over, waiting = threading.Event(), list(fits)
    seen: dict[str, int] = {}

    def watch() -> None:
        is_last = False
        while not is_last:
            is_last = over.wait(POLL_EVERY * (1 + len(waiting) / 500))
            done = {fit for fit in waiting if is_finished(fit)}
            if monitoring.is_wanted():
                for fit in (fit for fit in waiting if not fit.model.is_closed_form):
                    _report_loss(fit, fit in done, seen)
            waiting[:] = [fit for fit in waiting if fit not in done]
            advance(len(done))
            monitoring.FITS.labels("done").inc(len(done))
            monitoring.FITS_WAITING.dec(len(done))

    monitoring.FITS_WAITING.inc(len(waiting))
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        monitoring.FITS_WAITING.dec(len(waiting))
        monitoring.FITS.labels("failed").inc(len(waiting))


def _report_loss(fit: Fit, is_done: bool, seen: dict[str, int]) -> None:
    checkpoint, curve = checkpoint_file(fit), []
    with suppress(Exception):  # a worker may be replacing the file, and a gauge is not worth stopping for
        if is_done:
            curve = Outcome.load(fit.folder).curve
        elif seen.get(fit.key) != (written := checkpoint.stat().st_mtime_ns):
            seen[fit.key] = written
            curve = torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["curve"]
    if curve and "loss" in curve[-1]:
        monitoring.TRAINING_LOSS.labels(fit.name).set(curve[-1]["loss"])
