"""How many words end in each step, and how many letters they have."""

import numpy as np

from boldcast.features.extractor import Extractor
from boldcast.features.series import Rows, Steps
from boldcast.study.words import Words


class WordRate(Extractor):
    reads = "words"

    def compute(self, model: None, clip: Words, steps: Steps) -> Rows:
        firsts, stops = clip.ended_before(steps.starts), clip.ended_before(steps.ends)
        letters = np.cumsum([0, *(sum(map(str.isalnum, word)) for word in clip.text)])
        return steps.rows(np.column_stack([stops - firsts, letters[stops] - letters[firsts]]))
