"""A recording, such as a pulse, as a fixed number of values per step and channel."""

from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat

from boldcast.features.alignment import align
from boldcast.features.extractors.named_columns import NamedColumns
from boldcast.features.series import Rows, Steps
from boldcast.media.probe import Span
from boldcast.store.facts import Facts
from boldcast.store.keys import fingerprint, key_of
from boldcast.study.arrays import outline_of
from boldcast.study.signals import Signal, is_channel, is_time, read_signal


class ResampledSignal(NamedColumns):
    """A recording resampled to `values` columns for each of its channels."""

    values: int = Field(
        16,
        ge=1,
        le=10_000,
        description="The number of equal parts of each step. Each part gives its mean, which prevents aliasing.",
    )
    rate_hz: PositiveFloat | None = Field(None, description="The sampling rate of files that have no `time` column.")

    reads = "signal"
    version = 2

    def read(self, path: Path) -> Signal:
        signal = read_signal(path, self.rate_hz)
        return signal._replace(values=self.in_order(path, signal.values, signal.names))

    def names_in(self, path: Path, facts: Facts) -> list[str]:
        return (
            []
            if is_channel(path)
            else [name for name in outline_of(path, facts=facts).without_times().names if not is_time(name)]
        )

    def cover(self, path: Path, duration: float, facts: Facts) -> Steps:
        def measure() -> Span:
            signal = self.read(path)
            return Span(max(signal.times[0], 0.0), signal.times[-1] + signal.spacing)

        span = facts.recall(key_of(self.identity(), fingerprint(path)), measure)
        return Steps.covering(Span(*span), self.spacing)

    def expected_width(self, source: Path, facts: Facts) -> int:
        return self.values

    def compute(self, model: None, clip: Signal, steps: Steps) -> Rows:
        borders = np.linspace(steps.starts[0], steps.ends[-1], len(steps) * self.values + 1)
        means, known = align(Rows(clip.times, clip.times + clip.spacing, clip.values), borders[:-1], borders[1:])
        parts = np.arange(len(means))
        bridged = np.array([np.interp(parts, parts[known], channel[known]) for channel in means.T])
        by_step = bridged.reshape(-1, len(steps), self.values).swapaxes(0, 1)
        return steps.rows(by_step, known.reshape(len(steps), -1).sum(axis=1) > 0)
