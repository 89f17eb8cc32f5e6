"""Running a pretrained model at the device's fast precision."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import transformers
from torch import nn

from boldcast.devices import fast_dtype
from boldcast.features.networks.cpu_attention import BlockedAttention, blocked_attention_works
from boldcast.features.networks.cpu_kernels import pack_layers

LOWEST_SAMPLE_COSINE = 0.9997  # leaves later inputs room above 0.999

Parts = Callable[[nn.Module], Iterable[nn.Module]]  # picks some parts of a model


@dataclass(frozen=True)
class Precision:
    """Matrix products run at `dtype`, while norms and the residual sum stay in float32."""

    device: torch.device
    dtype: torch.dtype

    @staticmethod
    def of(device: torch.device, choice: str) -> "Precision":
        """Return what a feature's `precision` option means on this device."""
        return Precision(device, fast_dtype(device) if choice == "auto" else torch.float32)

    def prepare(self, module: nn.Module, float32_parts: Iterable[nn.Module] = ()) -> None:
        """Convert a float32 model in place, apart from `float32_parts`, and move it to the device."""
        # 16 bits cannot hold a waveform's quiet high frequencies beside its loud low ones.
        waveform_layers = [part for part in module.modules() if isinstance(part, nn.Conv1d) and part.in_channels == 1]
        exact = set()
        for part in [*float32_parts, *waveform_layers]:
            part.forward = torch.autocast(self.device.type, enabled=False)(part.forward)
            exact |= set(part.modules())
        dtypes = {part: torch.float32 if part in exact else self.dtype for part in module.modules()}
        if self.device.type == "cpu" and torch.backends.mkldnn.is_available():
            pack_layers(dtypes)
        for part, dtype in dtypes.items():
            if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | transformers.Conv1D):
                part.to(dtype)
                if part in exact:  # its input may come from a 16-bit layer
                    part.register_forward_pre_hook(lambda _layer, args: tuple(each.float() for each in args))
        module.to(self.device)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Run a prepared model at this precision within the block."""
        attention = BlockedAttention() if self._blocks_attention else nullcontext()
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32), attention:
            yield

    @cached_property
    def _blocks_attention(self) -> bool:
        return (self.device.type, self.dtype) == ("cpu", torch.bfloat16) and blocked_attention_works()


class LoadedModel:
    """A model that starts in float32, and moves to the wanted precision once that is known to keep its outputs."""

    def __init__(self, build: Callable[[], nn.Module], wanted: Precision, float32_parts: Parts = lambda _: ()) -> None:
        self.build, self.device, self.float32_parts = build, wanted.device, float32_parts
        self.unchecked: Precision | None = wanted
        self._load()
        if wanted.dtype == torch.float32:
            self.convert(wanted)

    def _load(self) -> None:
        self.module: Any = self.build().eval().requires_grad_(False)
        self.precision = Precision(self.device, torch.float32)

    def convert(self, precision: Precision) -> None:
        """Move the model to this precision, with no further check."""
        precision.prepare(self.module, self.float32_parts(self.module))
        self.precision, self.unchecked = precision, None

    def choose_precision(self, sample: Callable[[], list[torch.Tensor]]) -> None:
        """On the first call, take the wanted precision if it keeps `sample()`, a list of (vectors, width)."""
        if not self.unchecked:
            return
        try:
            self.module.to(self.device)
            reference = sample()
        except torch.OutOfMemoryError:  # float32 is no choice on this device
            reference = []
        self.convert(self.unchecked)
        cosines = [torch.cosine_similarity(*pair, dim=-1) for pair in zip(reference, sample(), strict=False)]
        if not all((cosine >= LOWEST_SAMPLE_COSINE).all() for cosine in cosines):
            self._load()
            self.convert(self.precision)
