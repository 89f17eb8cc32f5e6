"""A causal language model's state at the last token of each word, averaged over the words that end in a step."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from boldcast.errors import InputError
from boldcast.features.language import TextModel, tokenize
from boldcast.features.pretrained import Example
from boldcast.features.series import Steps
from boldcast.study.words import Words

if TYPE_CHECKING:
    import torch

    from boldcast.features.network import Network

PASSES = 16  # over each token; with fewer, a word's place in its input varies enough to lower r


class CausalLm(TextModel):
    model: str = "openai-community/gpt2"
    stride: PositiveInt | None = None  # tokens between inputs; by default a sixteenth of the context

    def check_model(self) -> None:
        super().check_model()
        if any("MaskedLM" in name for name in self.config.get("architectures") or []):
            raise InputError(f"model: '{self.model}' also sees later words; use `kind: bert` for it")

    def examples(self, network: "Network", clip: Words, steps: Steps) -> Iterator[Example]:
        tokens, counts = tokenize(network.tokenizer, clip)
        # The first position's state is an outlier in most causal models, so no word is put there.
        opener = network.tokenizer.bos_token_id
        opening = [token for token in (opener, network.tokenizer.eos_token_id) if token is not None][:1]
        room = self.context - len(opening)
        stride = min(self.stride or max(1, self.context // PASSES), room)
        firsts, stops = clip.ended_before(steps.starts), clip.ended_before(steps.ends)
        word_steps = np.repeat(np.arange(len(steps)), stops - firsts)
        last_tokens = np.maximum(counts[firsts[0] : stops[-1]] - 1, 0)
        input_starts = np.maximum(-((room - 1 - last_tokens) // stride), 0) * stride
        for start in np.unique(input_starts):
            positions = last_tokens[input_starts == start] - start + len(opening)
            text = tokens[start : start + positions.max() + 1 - len(opening)]
            yield self.example(opening + text, word_steps[input_starts == start], positions[:, None] + np.array([0, 1]))

    def states(self, network: "Network", batch: "torch.Tensor") -> list["torch.Tensor"]:
        # No word can see the padding after it, so there is no mask to apply.
        return network(input_ids=batch.clamp(min=0).to(network.device), use_cache=False)
