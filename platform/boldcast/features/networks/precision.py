"""Running a pretrained model at the device's fast precision."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
import transformers
from torch import nn

from boldcast.devices import fast_dtype
from boldcast.features.networks.cpu_attention import BlockedAttention, blocked_attention_works
from boldcast.features.networks.cpu_kernels import pack_layers
from boldcast.features.networks.mapped_weights import MappedWeights

PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, transformers.Conv1D)
SMALLEST_VOCABULARY = 8192  # a table with fewer rows takes little memory

Types = dict[nn.Module, torch.dtype]  # of each part's own weights


@dataclass(frozen=True)
class Precision:
    """Matrix products run at `dtype`, while norms and the residual sum stay in float32."""

    device: torch.device
    dtype: torch.dtype

    @staticmethod
    def of(device: torch.device, choice: str) -> Precision:
        """Return what a feature's `precision` option means on this device."""
        return Precision(device, fast_dtype(device) if choice == "auto" else torch.float32)

    def __str__(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def plan(self, module: nn.Module, float32_parts: Iterable[nn.Module] = ()) -> Types:
        """Return the type of each part's weights, and have the parts convert what passes between the two types."""
        # 16 bits cannot hold a waveform's quiet high frequencies beside its loud low ones.
        waveform_layers = [part for part in module.modules() if isinstance(part, nn.Conv1d) and part.in_channels == 1]
        types = dict.fromkeys(module.modules(), torch.float32)
        for part in module.modules():
            if isinstance(part, PRODUCTS) or _is_vocabulary(part) or _is_stack_of_experts(part):
                types |= dict.fromkeys(part.modules(), self.dtype)
            if _is_vocabulary(part):  # the residual sum starts here
                part.register_forward_hook(lambda _table, _args, rows: rows.float())
        for part in [*float32_parts, *waveform_layers]:
            part.forward = torch.autocast(self.device.type, enabled=False)(part.forward)
            types |= dict.fromkeys(part.modules(), torch.float32)
            for layer in (layer for layer in part.modules() if isinstance(layer, PRODUCTS)):
                # Its input may come from a 16-bit layer.
                layer.register_forward_pre_hook(lambda _layer, args: tuple(each.float() for each in args))
        return types

    def place(self, types: Mapping[nn.Module, torch.dtype], device: torch.device, mapped: MappedWeights) -> None:
        """Convert these parts' weights and move them to a device, one at a time."""
        is_packing = device.type == "cpu" and torch.backends.mkldnn.is_available()
        packed = pack_layers(types, mapped) if is_packing else set()
        for part, dtype in types.items():
            for weight in part.parameters(recurse=False):
                # A packed layer has its own copy. For any other reader, autocast converts the one in the file.
                is_readable = weight.dtype == dtype or dtype != torch.float32
                if not (part in packed and weight in mapped and is_readable):
                    move(weight, device, dtype)
                mapped.release(weight)
            for buffer in part.buffers(recurse=False):
                move(buffer, device, torch.float32)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Run a prepared model at this precision within the block."""
        attention = BlockedAttention() if self._blocks_attention else nullcontext()
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32), attention:
            yield

    @cached_property
    def _blocks_attention(self) -> bool:
        return (self.device.type, self.dtype) == ("cpu", torch.bfloat16) and blocked_attention_works()


def move(weight: torch.Tensor, device: torch.device, dtype: torch.dtype) -> None:
    """Move a weight or buffer in place, so that all the parts that share it follow. Only floats are converted."""
    weight.data = weight.data.to(device, dtype if weight.is_floating_point() else weight.dtype)


def _is_vocabulary(part: nn.Module) -> bool:
    return isinstance(part, nn.Embedding) and part.num_embeddings >= SMALLEST_VOCABULARY


def _is_stack_of_experts(part: nn.Module) -> bool:
    is_leaf = not any(True for child in part.children() for _ in child.parameters())
    return is_leaf and hasattr(part, "num_experts") and any(weight.ndim == 3 for weight in part.parameters())
