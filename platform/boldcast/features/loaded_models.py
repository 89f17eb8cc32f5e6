"""The models that one process has loaded on its device."""

import gc
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from boldcast.features.extractor import Extractor

if TYPE_CHECKING:
    import torch


class Models:
    """Keeps the most recently used models, at most `most` of them and as many as the GPU has room for.

    Features with an equal `weights_key` share one. A job's workers keep one, since their work is ordered by model.
    """

    def __init__(self, device: torch.device, most: int = 1) -> None:
        self.device, self.most = device, most
        self.loaded: OrderedDict[str, Any] = OrderedDict()  # the most recently used is last
        self._told: set[str] = set()

    def holds(self, extractor: Extractor) -> bool:
        """Return whether the extractor's model is loaded."""
        return extractor.weights_key in self.loaded

    def load(self, extractor: Extractor) -> Any:
        """Return the extractor's model, which is loaded unless it is held."""
        return self.keep(extractor.weights_key, lambda: extractor.load(self.device), extractor.gpu_bytes)

    def keep(self, key: str, load: Callable[[], Any], gpu_bytes: Callable[[], int] = lambda: 0) -> Any:
        """Return what is held under `key`, or else make room and call `load`."""
        if key not in self.loaded:
            while self.loaded and (len(self.loaded) >= self.most or not self._has_room(gpu_bytes)):
                self._drop(list(self.loaded)[:1])
            self.loaded[key] = load()
        self.loaded.move_to_end(key)
        return self.loaded[key]

    def recover(self, work: str) -> None:
        """After `work` has failed on a GPU, free its memory. Raises a `GpuFault` if the GPU is the cause."""
        if self.device.type == "cuda":
            from boldcast.devices import require_working

            gc.collect()
            require_working(self.device, work)

    def is_out_of_memory(self, error: Exception) -> bool:
        """Return whether the error says that the GPU is full."""
        import torch

        return isinstance(error, torch.OutOfMemoryError)

    def make_all_room(self, extractor: Extractor) -> bool:
        """Drop all models but this extractor's, and return whether there were any."""
        if others := self.loaded.keys() - {extractor.weights_key}:
            self._drop(others)
        return bool(others)

    def tell(self, notes: Iterable[str]) -> None:
        """Warn of each note that is new."""
        for note in notes:
            if note not in self._told:
                self._told.add(note)
                self.warn(note)

    def warn(self, note: str) -> None:
        """Show a note to the user."""
        warnings.warn(note, stacklevel=2)

    def _drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self.loaded[key]
        gc.collect()  # a model's hooks make reference cycles

    def _has_room(self, gpu_bytes: Callable[[], int]) -> bool:
        if self.device.type != "cuda":
            return True
        import torch

        torch.cuda.empty_cache()
        needed, (free, total) = gpu_bytes(), torch.cuda.mem_get_info(self.device)
        if needed > total:  # it will span the GPUs
            free = sum(torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count()))
        return needed <= free
