"""A feature as a time series: a grid of steps, and the rows that stand for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boldcast.media.probe import Span

SLIVER = 0.1  # codecs pad a track by less than this, which must not add a step


@dataclass(frozen=True, eq=False)
class Rows:
    """Vectors with their start and end times in seconds. A step with nothing to describe (no words) has no row."""

    starts: np.ndarray
    ends: np.ndarray
    vectors: np.ndarray  # (rows, width) float32
    widths: tuple[int, ...] = ()  # of the layers that each vector joins, as they leave a pretrained model

    def __len__(self) -> int:
        return len(self.starts)

    def placed(self, onset: float, duration: float | None = None) -> Rows:
        """Return the rows on the clock of a run in which the stimulus starts at `onset` and plays for `duration`."""
        if duration is None:
            return Rows(self.starts + onset, self.ends + onset, self.vectors)
        kept = slice(None) if (self.starts < duration).all() else self.starts < duration
        return Rows(self.starts[kept], np.minimum(self.ends[kept], duration), self.vectors[kept]).placed(onset)

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        """Concatenate the parts in order. If all are empty, the result has no rows and a width of 1."""
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else Rows(np.empty(0), np.empty(0), np.empty((0, 1), np.float32))
        starts, ends, vectors = zip(*((part.starts, part.ends, part.vectors) for part in filled), strict=True)
        return Rows(np.concatenate(starts), np.concatenate(ends), np.concatenate(vectors))


@dataclass(frozen=True)
class Steps:
    """Step k covers [k · length, (k + 1) · length) of the stimulus, for k from `first` up to `stop`."""

    first: int
    stop: int
    length: float
    track: Span  # where the track has content

    @staticmethod
    def covering(track: Span, length: float) -> Steps:
        """Return the steps of this length that overlap the track by more than a codec's padding."""
        sliver = min(SLIVER, length / 2, (track.end - track.start) / 4)
        return Steps(int((track.start + sliver) // length), math.ceil((track.end - sliver) / length), length, track)

    def __len__(self) -> int:
        return max(self.stop - self.first, 0)

    def within(self, first: int, stop: int) -> Steps:
        """Return the steps that are numbered from `first` up to `stop`."""
        return replace(self, first=max(first, self.first), stop=min(stop, self.stop))

    @property
    def starts(self) -> np.ndarray:
        """The start of each step in seconds, (steps,)."""
        return np.round(np.arange(self.first, self.stop) * self.length, 9)

    @property
    def ends(self) -> np.ndarray:
        """The end of each step in seconds, (steps,)."""
        return np.round(np.arange(self.first + 1, self.stop + 1) * self.length, 9)

    @property
    def filled(self) -> np.ndarray:
        """The start and end of the part of each step that the track covers, (steps, 2)."""
        return np.clip(np.column_stack([self.starts, self.ends]), *self.track)

    def centres(self, parts: int, window: float | None = None) -> np.ndarray:
        """Return the centres of equal parts of each step, or of a window that ends with it, as (steps, parts)."""
        before_end = (1 - (np.arange(parts) + 0.5) / parts) * (window or self.length)
        return self.ends[:, None] - before_end

    def rows(self, vectors: np.ndarray, present: np.ndarray | None = None) -> Rows:
        """Return rows from `vectors` (steps, ...), each flattened, leaving out the steps that are not `present`."""
        vectors = np.asarray(vectors, np.float32)
        if len(vectors) != len(self):
            raise ValueError(f"got {len(vectors)} vectors for {len(self)} steps")
        kept = slice(None) if present is None else present
        return Rows(self.starts[kept], self.ends[kept], vectors.reshape(len(self), -1)[kept])
