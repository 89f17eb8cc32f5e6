"""What every format of timed words is read into."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

Interval = tuple[float, float, str]  # onset, offset, word

QUOTE = '"'
# What the Penn, Montreal and SPPAS aligners write for pauses, breaths, laughter and noise.
CODES = re.compile(r"sp|sil|br|lg|ls|ns|sl|cg|ig|n/a", re.I)
PAUSE_OR_NOISE = re.compile(
    rf"|{CODES.pattern}|sentence_start|sentence_end|[#+*@]+|\{{\S*\}}|<\S*>|\[\S*\]"
    r"|(?:(?:\{[^}]*\}+|<[^>]*>+|\[[^]]*\]+)\s*)+",
    re.I,
)
# What Kaldi's aligners write for a word that their dictionary lacks.
UNSPELLED = re.compile(r"spn|[<\[{](?:unk|oov|spn|spoken_noise)[>\]}]", re.I)


class Piece(NamedTuple):
    """The smallest thing that a transcript gives times for: a word, part of one, a character or a punctuation mark."""

    onset: float
    offset: float
    text: str
    spaced: bool | None = None  # whether a space precedes it; None where the file does not say
    in_sentence: bool = False  # it comes from running text, where "LG" is no aligner's code

    @property
    def is_text(self) -> bool:
        """Whether it belongs in the running text, which a pause, a noise or an unspelled word does not."""
        if is_word(self.text):
            return True
        return self.in_sentence and bool(CODES.fullmatch(self.text) or (self.spaced is False and "+" in self.text))


Passage = list[Piece]  # a cue, a segment or a row, in the order of its text


@dataclass(frozen=True)
class Transcript:
    """The passages of a transcript file, as its format's reader found them."""

    passages: list[Passage]
    end: float = 0.0  # if the file says how long its stimulus is
    estimated: int = 0  # words whose times were not measured
    dropped: int = 0  # words that an aligner did not find in the sound
    corrections: frozenset[str] = frozenset()  # the special rules that reading the file needed

    @property
    def pieces(self) -> list[Piece]:
        """The pieces of all the passages, in the order of the file."""
        return [piece for passage in self.passages for piece in passage]


def as_passages(intervals: Iterable[Interval]) -> list[Passage]:
    """Make each interval a passage of its own, so that the intervals may be listed in any order."""
    return [[Piece(*interval)] for interval in intervals]


def is_word(label: str) -> bool:
    """Return whether a label is a word, and not an aligner's code for a pause, a noise or an unspelled word."""
    return not (PAUSE_OR_NOISE.fullmatch(label.strip()) or is_unspelled(label))


def is_unspelled(label: str) -> bool:
    """Return whether a label is an aligner's code for a word that it heard and could not spell."""
    return bool(UNSPELLED.fullmatch(label.strip()))


def as_table(intervals: list[Interval], column: str = "word") -> str:
    """Return the intervals as the text of a tab-separated word table."""
    rows = [
        f'"{" ".join(word.split()).replace(QUOTE, 2 * QUOTE)}"\t{onset:.6f}\t{offset:.6f}\n'
        for onset, offset, word in intervals
    ]
    return f"{column}\tonset\toffset\n" + "".join(rows)
