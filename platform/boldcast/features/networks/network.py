"""A loaded model that gives the hidden states asked for, and runs no block past the last of them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from boldcast.errors import InputError, some
from boldcast.features.networks.precision import LoadedModel, Parts, Precision

# Measured against float32 on real weights. Any other architecture is checked on its first input.
TESTED_AT_16_BITS = (
    "bert",
    "dinov2",
    "gpt2",
    "parakeet_encoder",
    "vjepa2",
    "wav2vec2",
    "whisper",
    "xclip_vision_model",
)
# Heads that a checkpoint may lack, and that no hidden state depends on.
UNUSED_WEIGHTS = ("pooler", "masked_spec_embed", "mask_token", "lm_head")


def load_weights(model_class: Any, folder: Path) -> Any:
    """Load a float32 model with `from_pretrained`, but refuse to fill a checkpoint's gaps with random weights."""
    model, report = model_class.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if missing := [key for key in report["missing_keys"] if not any(name in key for name in UNUSED_WEIGHTS)]:
        raise InputError(f"{folder} lacks the weights {some(sorted(missing), 3)}; use a model of the right type")
    return model


class _StopForward(Exception):
    """Ends a forward pass once the last state is in hand."""


class Network(LoadedModel):
    """A Hugging Face model that returns the hidden states of `layers`. `depth` is its number of blocks, if known."""

    def __init__(
        self,
        build: Callable[[], nn.Module],
        folder: Path,
        layers: list[int] | None,
        depth: int | None,
        wanted: Precision,
        float32_parts: Parts,
    ) -> None:
        self.folder, self.layers, self.depth = folder, layers or [-1], depth
        self.taken: dict[int, torch.Tensor] = {}
        self.state_size = 0  # values in one layer's state, in the latest pass
        self.widths: tuple[int, ...] = ()  # of each layer, once pooled
        self.batch_sizes: dict[tuple[int, ...], int] = {}  # by the shape of one input
        super().__init__(lambda: self._with_taps(build()), wanted, float32_parts)
        if self.unchecked and self.module.config.model_type in TESTED_AT_16_BITS:
            self.convert(wanted)

    def _with_taps(self, module: nn.Module) -> nn.Module:
        lists = [part for part in module.modules() if isinstance(part, nn.ModuleList) and len(part) == self.depth]
        self.tapped = {layer for layer in self.layers if lists and layer < len(lists[0])}
        if self.tapped:
            self._tap(max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters())))
        return module

    def _tap(self, blocks: nn.ModuleList) -> None:
        """State n is what enters block n + 1. The last state is left to the model, which may normalise it."""
        for layer in self.tapped:
            blocks[layer].register_forward_pre_hook(partial(self._take, layer), with_kwargs=True)
        for unused in range(max(self.layers) + 1, len(blocks)):
            blocks[unused] = blocks[max(self.layers)]  # frees the weights and keeps the count

    def _take(self, layer: int, _block: nn.Module, args: tuple, kwargs: dict) -> None:
        self.taken[layer] = args[0] if args else kwargs["hidden_states"]
        if layer == max(self.layers):
            raise _StopForward

    def __call__(self, *args: Any, **inputs: Any) -> list[torch.Tensor]:
        """Run the model on these inputs, and return each chosen layer's float32 state, (examples, ...)."""
        untapped = set(self.layers) - self.tapped
        with suppress(_StopForward), self.precision.active():
            states = self.module(*args, **inputs, output_hidden_states=bool(untapped)).hidden_states
            if not all(-len(states) <= layer < len(states) for layer in untapped):
                raise InputError(
                    f"layer: the model in {self.folder} has states 0 to {len(states) - 1}; choose among them"
                )
            self.taken |= {layer: states[layer] for layer in untapped}
        taken, self.taken = self.taken, {}
        self.state_size = max(state.numel() for state in taken.values())
        return [taken[layer].float() for layer in self.layers]

    @cached_property
    def tokenizer(self) -> Any:
        """The model's own tokenizer."""
        return transformers.AutoTokenizer.from_pretrained(self.folder)

    @cached_property
    def sound_processor(self) -> Callable[..., Any]:
        """The model's own conversion of waveforms into its inputs."""
        return transformers.AutoFeatureExtractor.from_pretrained(self.folder)
