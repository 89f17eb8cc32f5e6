"""What planning needs to know of a transcript, remembered from one command to the next."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from boldcast.store.facts import Facts
from boldcast.study.words import Words, read_words, stated_end

VERSION = 4


class WordFacts(NamedTuple):
    """A summary of one transcript. Times are in seconds."""

    last_offset: float = 0.0
    end: float = 0.0  # of the transcript
    estimated: int = 0
    dropped: int = 0
    corrections: Sequence[str] = ()  # see `Words`
    unspelled: int = 0  # spoken words that an aligner gave no spelling
    pieces_are_words: bool = True
    pieces_touch: bool = False  # so that one token may span two of them


def word_facts(path: Path, facts: Facts) -> WordFacts:
    """Return a transcript's summary. An estimate, which serves only `check`, has nothing but the end."""

    def measure() -> WordFacts:
        words = read_words(path)
        return WordFacts(
            float(words.offsets.max(initial=0)),
            words.end,
            words.estimated,
            words.dropped,
            words.corrections,
            unspelled=sum(not text for _, _, text in words.whole),
            pieces_are_words=len(words.whole) == len(words.text) and all(text for _, _, text in words.whole),
            pieces_touch=_pieces_touch(words),
        )

    def estimate() -> WordFacts | None:
        return WordFacts(0.0, end) if (end := stated_end(path)) else None

    return WordFacts(*facts.of_file(path, ("words", VERSION), measure, estimate))


def _pieces_touch(words: Words) -> bool:
    """A comma or full stop after a letter does not count, since tokenizers keep those apart."""
    return any(
        piece[0] != " " and not (before[-1].isalpha() and piece[0] in ".,;:!?")
        for before, piece in pairwise(words.pieces())
    )
