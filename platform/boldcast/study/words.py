"""Timed words, from a table or a TextGrid."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.study.clock import LONGEST, ticks
from boldcast.study.tables import plain, read_table, read_text
from boldcast.study.textgrid import Interval, is_textgrid, read_word_tiers

# What the Penn, Montreal and SPPAS aligners write for pauses, breaths, laughter and noise.
PAUSE_OR_NOISE = re.compile(
    r"|sp|spn|sil|br|lg|ls|ns|sl|cg|ig|sentence_start|sentence_end|n/a|[#+*@]+|\{.*\}|<.*>|\[.*\]", re.I
)
# Some transcripts time the second half of a contraction as a word of its own.
CLITIC = re.compile(r"n['’]t|['’](s|d|m|ll|re|ve)|[.,;:!?]+", re.I)


@dataclass(frozen=True, eq=False)
class Words:
    """In the order in which they end."""

    text: list[str]
    onsets: np.ndarray
    offsets: np.ndarray
    end: float  # of the transcript

    def ended_before(self, times: np.ndarray) -> np.ndarray:
        """How many words have ended at each time. One that ends on a border belongs to the later side."""
        return np.searchsorted(ticks(self.offsets), ticks(times))

    def pieces(self) -> list[str]:
        """Each word with the space that precedes it in running text."""
        return [word if not index or CLITIC.fullmatch(word) else f" {word}" for index, word in enumerate(self.text)]

    def between(self, starts: np.ndarray, ends: np.ndarray) -> list[str]:
        """The text that ends within each span."""
        pieces = self.pieces()
        spans = zip(self.ended_before(starts), self.ended_before(ends), strict=True)
        return ["".join(pieces[first:stop]).strip() for first, stop in spans]


def read_words(path: Path) -> Words:
    text = read_text(path)
    intervals, end = read_word_tiers(path, text) if is_textgrid(text) else (_read_word_table(path), 0.0)
    spoken = [(offset, onset, plain(word.strip())) for onset, offset, word in intervals if _is_word(word)]
    spoken.sort(key=lambda interval: interval[:2])
    for offset, onset, word in spoken:
        if offset < onset:
            raise InputError(
                f"{path}: '{word}' ends at {offset:g} s, before it starts at {onset:g} s; correct its times"
            )
    offsets, onsets = (np.array([interval[side] for interval in spoken], float) for side in (0, 1))
    end = max([end, *(interval[1] for interval in intervals)])
    if end > LONGEST or (spoken and np.median(offsets - onsets) > 30):
        raise InputError(f"{path}: the word times look like milliseconds or run past 48 hours; give seconds")
    return Words([word for _, _, word in spoken], onsets, offsets, end)


def _is_word(label: str) -> bool:
    return not PAUSE_OR_NOISE.fullmatch(label.strip())


def _read_word_table(path: Path) -> list[Interval]:
    table = read_table(path, ["word", "onset", "offset"])
    intervals = []
    for line, *interval in zip(
        table.lines, table.numbers("onset"), table.numbers("offset"), table.text("word"), strict=True
    ):
        onset, offset, word = interval
        if np.isfinite(onset + offset):
            intervals.append((float(onset), float(offset), word))
        elif _is_word(word):
            raise InputError(f"{path}, line {line}: '{word}' lacks an onset or offset; give both in seconds")
    if table.rows and not any(table.text("word")):
        raise InputError(f"{path} has times, but its word column is empty; fill it in")
    if len(intervals) > 2 and intervals[-1][2].lower() in ("total", "sum"):
        *others, last = (offset for _, offset, _ in intervals)
        if np.isclose(last, sum(others)):
            raise InputError(
                f"{path}, line {table.lines[-1]}: this is a spreadsheet's total, not a word; delete the row"
            )
    return intervals
