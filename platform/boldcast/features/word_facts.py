"""What planning needs to know of a transcript, remembered from one command to the next."""

from pathlib import Path
from typing import NamedTuple

from boldcast import storage
from boldcast.study.words import read_words, stated_end

VERSION = 2


class WordFacts(NamedTuple):
    last_offset: float = 0.0
    end: float = 0.0  # of the transcript
    estimated: int = 0
    dropped: int = 0
    corrections: tuple[str, ...] = ()


def word_facts(path: Path) -> WordFacts:
    def measure() -> WordFacts:
        words = read_words(path)
        return WordFacts(float(words.offsets.max(initial=0)), words.end, words.estimated, words.dropped)

    def estimate() -> WordFacts | None:
        return WordFacts(0.0, end) if (end := stated_end(path)) else None

    return WordFacts(*storage.remembered_of(path, ("words", VERSION), measure, estimate))
