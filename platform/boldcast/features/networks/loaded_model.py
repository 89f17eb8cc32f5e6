"""A pretrained model on its devices, at a precision that is known to keep its outputs."""

import gc
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from boldcast.errors import InputError, describe
from boldcast.features.networks import checkpoint
from boldcast.features.networks.mapped_weights import MappedWeights, StreamedWeights
from boldcast.features.networks.memory import assign_devices, require_host_room
from boldcast.features.networks.precision import Precision, move
from boldcast.features.networks.transfers import run_elsewhere, upload

LOWEST_SAMPLE_COSINE = 0.9997  # leaves later inputs room above 0.999
OVERFLOW = "its states overflow"

Parts = Callable[[nn.Module], Iterable[nn.Module]]  # picks some parts of a model


class LoadedModel:
    """A model whose weights go from their files to the device one at a time, at the wanted precision.

    `build` returns the model with its weights as they are stored. `name` is for messages.
    """

    def __init__(
        self, name: str, folder: Path, build: Callable[[], nn.Module], wanted: Precision, float32_parts: Parts
    ) -> None:
        self.name, self.folder, self.build, self.float32_parts = name, folder, build, float32_parts
        self.device, self.precision = wanted.device, wanted
        self.notes: list[str] = []  # for the user
        self.checked: set[Hashable] = set()  # the uses that have passed their check
        self.module: Any = None
        self.place()

    def _built(self) -> nn.Module:
        require_host_room(checkpoint.host_bytes(self.folder), f"reading the model '{self.name}'")
        return self.build().eval().requires_grad_(False)

    def unused_blocks(self) -> Iterable[nn.Module]:
        """Return the blocks that will not run, whose weights can stay in their files."""
        return ()

    def place(self) -> None:
        """Put every part that will run on a device, unless it is there. Refuse first if there is no room."""
        if self.module is None:
            self.module = self._built()
            self.mapped = MappedWeights(self.module.parameters())
            self.unplaced = self.precision.plan(self.module, self.float32_parts(self.module))
        unused = {part for block in self.unused_blocks() for part in block.modules()}
        if not (waiting := [part for part in self.unplaced if part not in unused]):
            return
        blocks = [block for block in _blocks(self.module) if block in self.unplaced and block not in unused]
        in_blocks = {part for block in blocks for part in block.modules()}
        groups = [[part for part in waiting if part not in in_blocks], *(list(block.modules()) for block in blocks)]
        what = f"the model '{self.name}' in {self.precision}"
        devices = assign_devices([self._bytes(group) for group in groups], self.device, what)
        for device in dict.fromkeys(devices):
            parts = [part for group, its in zip(groups, devices, strict=True) if its == device for part in group]
            self.precision.place({part: self.unplaced[part] for part in parts}, device, self.mapped)
        for block, device in zip(blocks, devices[1:], strict=True):
            if device != self.device:
                run_elsewhere(block, device, self.device)
        self.unplaced = {part: dtype for part, dtype in self.unplaced.items() if part in unused}

    def _bytes(self, parts: list[nn.Module]) -> int:
        types = {weight: self.unplaced[part] for part in parts for weight in part.parameters(recurse=False)}
        return sum(weight.numel() * dtype.itemsize for weight, dtype in types.items())

    def upload(self, values: torch.Tensor) -> torch.Tensor:
        """Return an input on the model's device. On a GPU it is copied while the batch before it runs."""
        return upload(values, self.device)

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        """Within the block the model runs in float32, from its files, with one layer's weights in memory at a time."""
        kept, exact = (self.module, self.precision), self._built()
        for buffer in exact.buffers():
            move(buffer, self.device, torch.float32)
        self.module, self.precision = exact, Precision(self.device, torch.float32)
        try:
            with StreamedWeights(exact.parameters(), self.device, MappedWeights(exact.parameters())):
                yield
        finally:
            self.module, self.precision = kept

    @property
    def is_measured(self) -> bool:
        """Whether this architecture is known to keep its outputs at this precision."""
        return self.precision.dtype == torch.float32

    def check_precision(self, use: Hashable, sample: Callable[[], list[torch.Tensor]]) -> None:
        """Go over to float32 unless `sample()`, a list of (vectors, width), is the same in it. A use is tried once."""
        if self.is_measured or use in self.checked:
            return
        with self.in_float32():
            reference = sample()
        if cause := _difference(sample, reference):
            self._fall_back(cause)
        self.checked.add(use)

    def without_overflow(self, run: Callable[[], list[torch.Tensor]]) -> list[torch.Tensor]:
        """Return `run()`, which is repeated in float32 if a value was beyond the small range of float16."""
        found = run()
        if self.precision.dtype != torch.float16 or all(values.isfinite().all() for values in found):
            return found
        self._fall_back(OVERFLOW)
        return run()

    def _fall_back(self, cause: str) -> None:
        need = f"the model '{self.name}' needs float32, because in {self.precision} {cause}"
        self.module, self.unplaced, self.precision = None, {}, Precision(self.device, torch.float32)
        gc.collect()  # the hooks make cycles, which would keep the 16-bit weights
        try:
            self.place()
        except InputError as error:
            raise InputError(f"{need}, so set `precision: float32`, which asks for room for that; {error}") from None
        self.notes.append(f"{need}; it now runs so, more slowly and in twice the memory")


def _difference(sample: Callable[[], list[torch.Tensor]], reference: list[torch.Tensor]) -> str | None:
    try:
        pairs = zip(sample(), reference, strict=True)
    except torch.OutOfMemoryError, torch.AcceleratorError:
        raise
    except RuntimeError as error:  # DeBERTa, for one, masks with a number that only float32 holds
        return f"it fails with {describe(error).splitlines()[0]}"
    lowest = float(torch.cat([torch.cosine_similarity(*pair, dim=-1) for pair in pairs]).min())
    if math.isnan(lowest):
        return OVERFLOW
    return None if lowest >= LOWEST_SAMPLE_COSINE else f"its cosine with float32 is only {lowest:.4f}"


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the parts that can be on a device of their own: the members of the outermost lists of like parts."""
    for child in module.children():
        is_list = isinstance(child, nn.ModuleList) and len(set(child)) == len(child) > 1
        if is_list and len({*map(type, child.children())} - {nn.ModuleList}) == 1:
            yield from child.children()
        else:
            yield from _blocks(child)
