"""A masked language model on the text up to each step's end, averaged over the tokens of that step's words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from boldcast.features.extractors.pretrained import Example, ModelName
from boldcast.features.extractors.text_model import TOKENS_A_SECOND, TextModel
from boldcast.features.networks.tokens import Tokens
from boldcast.features.series import Steps
from boldcast.study.words import Words

if TYPE_CHECKING:
    from boldcast.features.networks.network import Network


class Bert(TextModel):
    """The states of a masked language model. It looks both ways, so each step has its own pass without later words."""

    model: ModelName = "google-bert/bert-base-uncased"

    def positions(self, steps: Steps) -> float:
        return np.minimum(steps.ends * TOKENS_A_SECOND, self.context).sum()

    def examples(self, network: Network, clip: Words, steps: Steps) -> Iterator[Example]:
        tokens = Tokens(network.tokenizer, clip)
        framed = network.tokenizer("a", return_special_tokens_mask=True)
        is_special = framed["special_tokens_mask"]
        opening = framed["input_ids"][: is_special.index(0)]
        closing = framed["input_ids"][len(is_special) - is_special[::-1].index(0) :]
        room = self.context - len(opening) - len(closing)
        spans = zip(clip.ended_before(steps.starts), clip.ended_before(steps.ends), strict=True)
        for step, (earlier, said) in enumerate(spans):
            shared, ending = tokens.until(said)
            first, stop = tokens.until(earlier)[0], shared + len(ending)
            if earlier < said and first < stop:
                start = max(0, stop - room)
                own = np.array([[max(first, start), stop]]) - start + len(opening)
                text = (tokens.ids[start:shared] + ending)[-room:]
                yield self.example(opening + text + closing, np.array([step]), own)
