"""Runs examples through a network in batches, across steps and files, and pools the states into rows.

Nothing is read back from a GPU until the last batch has been started. So while the GPU runs one batch, the processor
builds the next and copies it over.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array

from boldcast.features.extractor import Clips
from boldcast.features.extractors.pretrained import Example, Pretrained
from boldcast.features.networks.network import Network
from boldcast.features.networks.transfers import upload
from boldcast.features.series import Rows, Steps

# Values in one layer's state for a whole batch. A processor is fastest while they stay in its cache.
CPU_STATE_SIZE = 1_300_000
# A GPU is busy with this many, and a larger batch would only make it wait longer for the first.
GPU_STATE_SIZE = 2**24
GPU_BYTES_PER_STATE_VALUE = 1000

Item = tuple[int, Example]  # with the index of its clip
Embedded = tuple[np.ndarray, np.ndarray | None, np.ndarray]  # an example's steps and weights, and its spans' vectors


def pool_examples(extractor: Pretrained, network: Network, clips: Clips) -> list[Rows]:
    """Return each clip's rows, in which a step is the mean or weighted sum of the spans that its examples give it."""
    order: list[tuple[int, np.ndarray, np.ndarray | None]] = []  # each example's clip, steps and weights

    def run() -> list[torch.Tensor]:
        items = (
            (place, example)
            for place, (clip, steps) in enumerate(clips)
            for example in extractor.examples(network, clip, steps)
        )
        order.clear()
        embedded = []
        for batch in _batches(items, network):
            embedded.append(_embed(extractor, network, [example for _, example in batch]))
            order.extend((place, example.steps, example.weights) for place, example in batch)
        return embedded

    pooled: list[list[Embedded]] = [[] for _ in clips]
    if embedded := network.without_overflow(run):
        of_examples = torch.cat(embedded).cpu().split([len(at) for _, at, _ in order])
        for (place, at, weights), of_example in zip(order, of_examples, strict=True):
            pooled[place].append((at, weights, of_example.numpy()))
    return [
        replace(_rows(steps, parts), widths=network.widths) for (_, steps), parts in zip(clips, pooled, strict=True)
    ]


def _rows(steps: Steps, parts: list[Embedded]) -> Rows:
    sums, counts = np.zeros((len(steps), parts[0][2].shape[1] if parts else 1)), np.zeros(len(steps))
    for at, weights, vectors in parts:
        if weights is None:
            np.add.at(sums, at, vectors)
            np.add.at(counts, at, 1)
        else:
            reached, row = np.unique(at.ravel(), return_inverse=True)
            sums[reached] += coo_array((weights.ravel(), (row, np.indices(at.shape)[0].ravel()))) @ vectors
    if any(weights is not None for _, weights, _ in parts):
        return steps.rows(sums)
    return steps.rows(sums / np.maximum(counts, 1)[:, None], counts > 0)


def _batches(items: Iterable[Item], network: Network) -> Iterator[list[Item]]:
    """Inputs of one shape go together, so that none is padded. The first of a shape goes alone, to be measured."""
    waiting = defaultdict(list)
    for item in items:
        shape = item[1].values.shape
        waiting[shape].append(item)
        if len(waiting[shape]) >= network.batch_sizes.get(shape, 1):
            yield waiting.pop(shape)
    yield from waiting.values()


@torch.no_grad()
def _embed(extractor: Pretrained, network: Network, batch: list[Example]) -> torch.Tensor:
    """Return (all the examples' spans, summed widths of the layers). A batch that does not fit in memory is halved."""
    use = extractor.model_dump_json(include={"kind", "layer", "pool"})
    network.check_precision(use, lambda: _pooled_states(extractor, network, batch[:1]))
    shape = batch[0].values.shape
    try:
        pooled = torch.cat(layers := _pooled_states(extractor, network, batch), dim=1)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    else:
        network.widths = tuple(layer.shape[1] for layer in layers)
        network.batch_sizes.setdefault(shape, max(1, _state_budget(network.device) * len(batch) // network.state_size))
        return pooled
    # Outside the handler, whose traceback would keep the failed batch's memory.
    half = len(batch) // 2
    network.batch_sizes[shape] = min(half, network.batch_sizes.get(shape, half))
    return torch.cat([_embed(extractor, network, part) for part in (batch[:half], batch[half:])])


def _pooled_states(extractor: Pretrained, network: Network, batch: list[Example]) -> list[torch.Tensor]:
    """Return (all the examples' spans, width) for each layer."""
    pooled = []
    for states in extractor.states(network, _stacked(batch, network.device)):
        shares = np.concatenate([_shares(example, states.shape[1]) for example in batch])
        weights = upload(torch.from_numpy(shares).to(states.dtype), states.device)
        of_examples = weights.split([len(example.spans) for example in batch])
        pooled.append(torch.cat([own @ state for own, state in zip(of_examples, states, strict=True)]))
    return pooled


def _stacked(batch: list[Example], device: torch.device) -> torch.Tensor:
    """Stack the examples' values. For a GPU they are put straight into pinned memory, from which it can copy."""
    first = batch[0].values
    dtype = torch.from_numpy(np.empty(0, first.dtype)).dtype
    stacked = torch.empty((len(batch), *first.shape), dtype=dtype, pin_memory=device.type == "cuda")
    np.stack([example.values for example in batch], out=stacked.numpy())
    return stacked


def _state_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return min(GPU_STATE_SIZE, torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_STATE_VALUE)
    return CPU_STATE_SIZE * torch.get_num_threads()


def _shares(example: Example, length: int) -> np.ndarray:
    """Return each position's share of each span, as (spans, positions)."""
    positions = np.arange(length)
    starts, ends = np.round(example.spans * length, 6).T[:, :, None]
    overlap = np.clip(np.minimum(ends, positions + 1) - np.maximum(starts, positions), 0, None)
    return overlap / overlap.sum(axis=1, keepdims=True)
