"""What the pretrained text models share: their checks, and inputs of few distinct lengths."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from boldcast.errors import InputError
from boldcast.features.extractors.pretrained import Example, Pretrained
from boldcast.features.networks import hub
from boldcast.features.word_facts import WordFacts

if TYPE_CHECKING:
    import torch

    from boldcast.features.networks.network import Network

PADDING = -1
TOKENS_A_SECOND = 3.5  # of speech
LENGTH_GRAIN = 32  # inputs are padded to a multiple of this, so that they can share a batch


class TextModel(Pretrained):
    """The base of pretrained language models.

    A subclass gives a default `model` and implements `positions` and `examples`, making each with `example`.
    """

    context: int = Field(512, ge=4, description="The number of tokens in one input, special ones included.")

    reads = "words"
    default_depth = 2 / 3  # middle layers predict the brain best

    def check_model(self) -> None:
        super().check_model()
        vocabularies = ("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model")
        if "vocab_size" not in self.config or not any(
            hub.has_file(self.model, self.revision, name) for name in vocabularies
        ):
            raise InputError(f"model: '{self.model}' takes no text; choose a language model")
        longest = self.config.get("max_position_embeddings") or self.config.get("n_positions") or self.context
        if self.context > longest:
            raise InputError(f"context: '{self.model}' takes at most {longest} tokens; lower it")

    def build(self, folder: Path) -> torch.nn.Module:
        module: Any = super().build(folder)
        if getattr(module.config, "rescale_every", 0):  # RWKV alters its weights in its first pass
            module.float()(input_ids=next(module.parameters()).new_zeros(1, 1).long(), use_cache=False)
        return module

    def word_corrections(self, transcript: WordFacts) -> Sequence[str]:
        return [*transcript.corrections, *(["tokens"] if transcript.pieces_touch else [])]

    def example(self, tokens: list[int], steps: np.ndarray, spans: np.ndarray) -> Example:
        """Return one padded input. `spans` (spans, 2) are token positions, and `steps` (spans,) gives their steps."""
        padding = min(-len(tokens) % LENGTH_GRAIN, self.context - len(tokens))
        return Example(np.array(tokens + [PADDING] * padding), steps, spans / (len(tokens) + padding))

    def states(self, network: Network, batch: torch.Tensor) -> list[torch.Tensor]:
        batch = network.upload(batch)
        return network(input_ids=batch.clamp(min=0), attention_mask=batch != PADDING, use_cache=False)
