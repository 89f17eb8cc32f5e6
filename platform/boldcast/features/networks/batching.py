"""Runs examples through a network in batches, across steps and files, and pools the states into rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from boldcast.features.extractor import Clips
from boldcast.features.extractors.pretrained import Example, Pretrained
from boldcast.features.networks.network import Network
from boldcast.features.series import Rows

# Values in one layer's state for a whole batch. A processor is fastest while they stay in its cache.
CPU_STATE_SIZE = 1_300_000
GPU_BYTES_PER_STATE_VALUE = 1000

Item = tuple[int, Example]  # with the index of its clip


def pool_examples(extractor: Pretrained, network: Network, clips: Clips) -> list[Rows]:
    """Return each clip's rows, in which a step is the mean of the spans that its examples give it."""
    items = (
        (place, example)
        for place, (clip, steps) in enumerate(clips)
        for example in extractor.examples(network, clip, steps)
    )
    pooled: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in clips]
    for batch in _batches(items, network):
        embedded = _embed(extractor, network, [example for _, example in batch])
        for (place, example), vectors in zip(batch, embedded, strict=True):
            pooled[place].append((example.steps, vectors))
    results = []
    for (_, steps), parts in zip(clips, pooled, strict=True):
        sums = np.zeros((len(steps), parts[0][1].shape[1] if parts else 1))
        counts = np.zeros(len(steps))
        for at, vectors in parts:
            np.add.at(sums, at, vectors)
            np.add.at(counts, at, 1)
        results.append(replace(steps.rows(sums / np.maximum(counts, 1)[:, None], counts > 0), widths=network.widths))
    return results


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
def _embed(extractor: Pretrained, network: Network, batch: list[Example]) -> list[np.ndarray]:
    """Return (spans, summed widths of the layers) for each example. A batch that does not fit in memory is halved."""
    network.choose_precision(lambda: _pooled_states(extractor, network, batch[:1]))
    shape = batch[0].values.shape
    try:
        pooled = torch.cat(layers := _pooled_states(extractor, network, batch), dim=1)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    else:
        network.widths = tuple(layer.shape[1] for layer in layers)
        network.batch_sizes.setdefault(shape, max(1, _state_budget(network.device) * len(batch) // network.state_size))
        return np.split(pooled.cpu().numpy(), np.cumsum([len(example.spans) for example in batch[:-1]], dtype=int))
    # Outside the handler, whose traceback would keep the failed batch's memory.
    half = len(batch) // 2
    network.batch_sizes[shape] = min(half, network.batch_sizes.get(shape, half))
    return _embed(extractor, network, batch[:half]) + _embed(extractor, network, batch[half:])


def _pooled_states(extractor: Pretrained, network: Network, batch: list[Example]) -> list[torch.Tensor]:
    """Return (all the examples' spans, width) for each layer."""
    layers = extractor.states(network, torch.from_numpy(np.stack([example.values for example in batch])))
    return [
        torch.cat([_span_weights(example, state) @ state for example, state in zip(batch, states, strict=True)])
        for states in layers
    ]


def _state_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_STATE_VALUE
    return CPU_STATE_SIZE * torch.get_num_threads()


def _span_weights(example: Example, state: torch.Tensor) -> torch.Tensor:
    """Return each position's share of each span, as (spans, positions)."""
    positions = np.arange(len(state))
    starts, ends = np.round(example.spans * len(state), 6).T[:, :, None]
    overlap = np.clip(np.minimum(ends, positions + 1) - np.maximum(starts, positions), 0, None)
    return torch.from_numpy(overlap / overlap.sum(axis=1, keepdims=True)).to(state)
