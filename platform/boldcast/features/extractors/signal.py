"""A recording, such as a pulse, as a fixed number of values per step and channel."""

from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat

from boldcast import storage
from boldcast.features.alignment import align
from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.media.probe import Span
from boldcast.study.signals import Signal, read_signal


class ResampledSignal(Extractor):
    values: int = Field(16, ge=1, le=10_000)  # each is the mean of its part of the step, which prevents aliasing
    rate_hz: PositiveFloat | None = None  # for files with no `time` column

    reads = "signal"

    def read(self, path: Path) -> Signal:
        return read_signal(path, self.rate_hz)

    def cover(self, path: Path, duration: float) -> Steps:
        def measure() -> Span:
            signal = self.read(path)
            return Span(max(signal.times[0], 0.0), signal.times[-1] + signal.spacing)

        span = storage.remembered(storage.key_of(self.identity(), storage.fingerprint(path)), measure)
        return Steps.covering(Span(*span), self.spacing)

    def compute(self, model: None, clip: Signal, steps: Steps) -> Rows:
        borders = np.linspace(steps.starts[0], steps.ends[-1], len(steps) * self.values + 1)
        means, known = align(Rows(clip.times, clip.times + clip.spacing, clip.values), borders[:-1], borders[1:])
        parts = np.arange(len(means))
        bridged = np.array([np.interp(parts, parts[known], channel[known]) for channel in means.T])
        by_step = bridged.reshape(-1, len(steps), self.values).swapaxes(0, 1)
        return steps.rows(by_step, known.reshape(len(steps), -1).sum(axis=1) > 0)
