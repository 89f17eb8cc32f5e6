"""How many words end in each step, and how many letters they have."""

from collections.abc import Sequence

import numpy as np

from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.features.word_facts import WordFacts
from boldcast.study.clock import ticks
from boldcast.study.words import Words


class WordRate(Extractor):
    """The number of words and of their letters in each step, as two columns."""

    reads = "words"

    def word_corrections(self, transcript: WordFacts) -> Sequence[str]:
        return [*transcript.corrections, *([] if transcript.pieces_are_words else ["whole words"])]

    def compute(self, model: None, clip: Words, steps: Steps) -> Rows:
        offsets = ticks(np.array([offset for _, offset, _ in clip.whole]))
        firsts, stops = np.searchsorted(offsets, ticks(steps.starts)), np.searchsorted(offsets, ticks(steps.ends))
        letters = np.cumsum([0, *(sum(map(str.isalnum, word)) for _, _, word in clip.whole)])
        return steps.rows(np.column_stack([stops - firsts, letters[stops] - letters[firsts]]))
