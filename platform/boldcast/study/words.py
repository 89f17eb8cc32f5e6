"""Timed words, from a file in any of the formats that they come in."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.study.clock import LONGEST, ticks
from boldcast.study.tables import plain, read_text
from boldcast.study.transcripts.json_words import is_json, read_json_words
from boldcast.study.transcripts.subtitles import is_subtitles, read_subtitles
from boldcast.study.transcripts.textgrid import is_textgrid, read_textgrid, textgrid_end
from boldcast.study.transcripts.transcript import is_word
from boldcast.study.transcripts.word_tables import LONGEST_WORD, algonauts_end, read_word_table

READERS = ((is_textgrid, read_textgrid), (is_json, read_json_words), (is_subtitles, read_subtitles))
# Some transcripts time the second half of a contraction as a word of its own.
CLITIC = re.compile(r"n['’]t|['’](s|d|m|ll|re|ve)|[.,;:!?]+", re.I)


@dataclass(frozen=True, eq=False)
class Words:
    """In the order in which they end."""

    text: list[str]
    onsets: np.ndarray
    offsets: np.ndarray
    end: float  # of the transcript
    estimated: int = 0  # how many have times that were not measured
    dropped: int = 0  # how many more an aligner did not find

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


@cache
def stated_end(path: Path) -> float | None:
    """When a transcript ends, for the formats that show it without being parsed."""
    text = read_text(path)
    return textgrid_end(text) if is_textgrid(text) else algonauts_end(text)


def read_words(path: Path) -> Words:
    text = "\n".join(line.rstrip(" ") for line in plain(read_text(path)).splitlines())
    transcript = next((read for recognises, read in READERS if recognises(text)), read_word_table)(path, text)
    intervals = transcript.intervals
    spoken = [(offset, onset, plain(word.strip())) for onset, offset, word in intervals if is_word(word)]
    spoken.sort(key=lambda interval: interval[:2])
    for offset, onset, word in spoken:
        if not offset >= onset:
            raise InputError(
                f"{path}: '{word}' ends at {offset:g} s, before it starts at {onset:g} s; correct its times"
            )
    offsets, onsets = (np.array([interval[side] for interval in spoken], float) for side in (0, 1))
    end = max([transcript.end, *(interval[1] for interval in intervals)])
    if end > LONGEST or (spoken and np.median(offsets - onsets) > LONGEST_WORD):
        raise InputError(f"{path}: the word times look like milliseconds or run past 48 hours; give seconds")
    return Words([word for _, _, word in spoken], onsets, offsets, end, transcript.estimated, transcript.dropped)
