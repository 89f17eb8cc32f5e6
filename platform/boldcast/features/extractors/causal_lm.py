"""A causal language model's state at the last token of each word, pooled over the words of each step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, PositiveInt

from boldcast.errors import InputError
from boldcast.features.extractors.pretrained import Example, ModelName
from boldcast.features.extractors.text_model import TOKENS_A_SECOND, TextModel
from boldcast.features.networks.causality import PROBE_LENGTH, is_known_causal, is_known_to_look_ahead, looks_ahead
from boldcast.features.networks.tokens import Tokens
from boldcast.features.resampling import LOBES, WordPool, word_weights
from boldcast.features.series import Steps
from boldcast.store.facts import Facts
from boldcast.study.words import Words

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network

PASSES = 16  # over each token; with fewer, a word's place in its input varies enough to lower r


class CausalLm(TextModel):
    """The states of a causal language model, which is refused if it proves to see later words."""

    model: ModelName = "openai-community/gpt2"
    stride: PositiveInt | None = Field(
        None,
        description="The number of tokens from one input to the next. By default it is a sixteenth of the context.",
    )
    pool: WordPool = Field(
        "mean",
        description="How the words' states become a step's row: the mean or the sum of those that end in it, or a sum "
        "through a Lanczos filter, which reaches three steps to each side.",
    )

    @property
    def filter_width(self) -> float:
        return 2 * LOBES * self.spacing if self.pool == "lanczos" else 0.0

    def check_model(self) -> None:
        super().check_model()
        if is_known_to_look_ahead(self.config) and self.layer != [0]:  # the embeddings see no other token
            raise self._refusal()

    def check_network(self, network: Network) -> None:
        use = ("causal", *network.layers, min(self.context, PROBE_LENGTH))
        if is_known_causal(self.config) or use in network.checked:
            return
        with network.in_float32():
            if looks_ahead(network.module, network.layers, self.context):
                raise self._refusal()
        network.checked.add(use)

    def _refusal(self) -> InputError:
        other = "" if self.config.get("is_encoder_decoder") else "use `kind: bert` for it, or "
        return InputError(
            f"model: '{self.model}' also sees later words, which causal_lm must not; {other}choose a causal model, "
            "such as openai-community/gpt2"
        )

    def corrections(self, path: Path, facts: Facts) -> Sequence[str]:
        """Stored rows of a model that could look ahead count only if they were made after it proved not to."""
        return [*super().corrections(path, facts), *([] if is_known_causal(self.config) else ["proved causal"])]

    def positions(self, steps: Steps) -> float:
        tokens = len(steps) * steps.length * TOKENS_A_SECOND
        passes = self.context / self.stride if self.stride else PASSES
        return tokens + passes * max(0, tokens - self.context * (steps.first == 0))

    def examples(self, network: Network, clip: Words, steps: Steps) -> Iterator[Example]:
        tokens = Tokens(network.tokenizer, clip)
        # The first position's state is an outlier in most causal models, so no word is put there.
        opener = network.tokenizer.bos_token_id
        opening = [token for token in (opener, network.tokenizer.eos_token_id) if token is not None][:1]
        room = self.context - len(opening)
        stride = min(self.stride or max(1, self.context // PASSES), room)
        words, reached, weights = word_weights(clip, steps, self.pool)
        # Words share an input, unless their text so far ends in other tokens than the whole text has there.
        inputs: dict[tuple[int, int, tuple[int, ...]], list[tuple[int, int]]] = {}
        for word, place in enumerate(words.tolist()):
            shared, ending = tokens.until(place + 1)
            if count := shared + len(ending):
                start = max(-((room - count) // stride), 0) * stride
                inputs.setdefault((start, shared if ending else 0, tuple(ending)), []).append((word, count - start))
        for (start, shared, own_ending), members in inputs.items():
            own, lengths = np.array(members).T
            text = [*tokens.ids[start:shared], *own_ending] if own_ending else tokens.ids[start : start + lengths.max()]
            spans = (lengths + len(opening))[:, None] + np.array([-1, 0])
            example = self.example(opening + text[-lengths.max() :], reached[own, 0], spans)
            yield example if self.pool == "mean" else replace(example, steps=reached[own], weights=weights[own])
        if not inputs and self.pool != "mean":
            # Silence sums to rows of zeros, and only a pass shows how wide each layer is.
            example = self.example(opening or [0], np.zeros((1, 1), int), np.array([[0, 1]]))
            yield replace(example, weights=np.zeros((1, 1)))

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        # No word can see the padding after it, so there is no mask to apply.
        return network(input_ids=network.upload(batch).clamp(min=0), use_cache=False)
