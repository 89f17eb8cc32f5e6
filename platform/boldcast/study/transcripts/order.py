"""The order in which a transcript's pieces are read, where its times overlap or its rows are not sorted."""

from collections.abc import Sequence

import numpy as np

from boldcast.study.clock import ticks
from boldcast.study.transcripts.transcript import Passage

JITTER = 0.25  # seconds by which a word that is listed in its place may seem to start before the last
LONGEST_WAIT = 5.0  # seconds by which speech may overlap and still be read in the order of its text


def listing_order(spans: Sequence[tuple[float, float]]) -> list[int]:
    """Return the spans' indices as listed or, if one clearly precedes an earlier one, in the order of their onsets."""
    onsets, offsets = ticks(np.array(spans, float).reshape(-1, 2)).T
    latest = np.maximum.accumulate(onsets)
    is_sorted = not ((onsets < latest) & ((offsets <= latest) | (onsets < latest - ticks(JITTER)))).any()
    return list(range(len(spans))) if is_sorted else np.lexsort((offsets, onsets)).tolist()


def reading_order(passages: Sequence[Passage]) -> list[int]:
    """Return the indices of all the pieces in reading order. A passage stays whole unless it long outlasts the next."""
    passages = [passage for passage in passages if passage]
    firsts = np.cumsum([0, *map(len, passages)]).tolist()
    spans = [(passage[0].onset, max(piece.offset for piece in passage)) for passage in passages]
    turns: dict[int, float] = {}
    begun = -np.inf
    for index in listing_order(spans):
        reached, begun = -np.inf, max(begun, spans[index][0])
        for number, piece in enumerate(passages[index], firsts[index]):
            reached = max(reached, piece.onset) if piece.onset > reached - LONGEST_WAIT else piece.onset
            turns[number] = max(begun, reached - LONGEST_WAIT)
    return sorted(turns, key=turns.__getitem__)


def without_overruns(onsets: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Cut short each piece that goes on long after a later one has ended. Times are (pieces,), in reading order."""
    overtaken = np.maximum(onsets, np.minimum.accumulate(offsets[::-1])[::-1])
    return np.where(offsets - overtaken > LONGEST_WAIT, overtaken, offsets)
