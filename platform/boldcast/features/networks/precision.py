"""Running a pretrained model at the device's fast precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

from boldcast.devices import fast_dtype
from boldcast.features.networks.cpu_kernels import BlockedAttention, pack_layers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

LOWEST_SAMPLE_COSINE = 0.9997  # leaves later inputs room above 0.999


@dataclass(frozen=True)
class Precision:
    """Matrix products run at `dtype`, while norms and the residual sum stay in float32."""

    device: torch.device
    dtype: torch.dtype

    @staticmethod
    def of(device: torch.device, choice: str) -> "Precision":
        return Precision(device, fast_dtype(device) if choice == "auto" else torch.float32)

    def prepare(self, module: nn.Module) -> None:
        exact = set()
        for part in module.modules():
            # 16 bits cannot hold a waveform's quiet high frequencies beside its loud low ones.
            if getattr(part, "needs_float32", False) or (isinstance(part, nn.Conv1d) and part.in_channels == 1):
                part.forward = torch.autocast(self.device.type, enabled=False)(part.forward)
                exact |= set(part.modules())
        dtypes = {part: torch.float32 if part in exact else self.dtype for part in module.modules()}
        if self.device.type == "cpu" and torch.backends.mkldnn.is_available():
            pack_layers(dtypes)
        for part, dtype in dtypes.items():
            if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | transformers.Conv1D):
                part.to(dtype)
        module.to(self.device)

    @contextmanager
    def active(self) -> Iterator[None]:
        attention = BlockedAttention() if (self.device.type, self.dtype) == ("cpu", torch.bfloat16) else nullcontext()
        with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32), attention:
            yield


class LoadedModel:
    """Starts in float32, and moves to the wanted precision once that is known to keep its outputs."""

    def __init__(self, build: Callable[[], nn.Module], wanted: Precision) -> None:
        self.build, self.device = build, wanted.device
        self.untried: Precision | None = wanted
        self._load()
        if wanted.dtype == torch.float32:
            self.adopt(wanted)

    def _load(self) -> None:
        self.module: Any = self.build().eval().requires_grad_(False)
        self.precision = Precision(self.device, torch.float32)

    def adopt(self, precision: Precision) -> None:
        precision.prepare(self.module)
        self.precision, self.untried = precision, None

    def settle_precision(self, sample: Callable[[], list[torch.Tensor]]) -> None:
        """Compare the two precisions on a sample, which gives vectors for each of the model's outputs."""
        if not self.untried:
            return
        try:
            self.module.to(self.device)
            reference = sample()
        except torch.OutOfMemoryError:  # float32 is no choice on this device
            reference = []
        self.adopt(self.untried)
        cosines = [torch.cosine_similarity(*pair, dim=-1) for pair in zip(reference, sample(), strict=False)]
        if not all((cosine >= LOWEST_SAMPLE_COSINE).all() for cosine in cosines):
            self._load()
            self.adopt(self.precision)
