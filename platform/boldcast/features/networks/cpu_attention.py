"""Faster bfloat16 attention on a processor, as matrix products of blocks that stay in the cache."""

import math
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from boldcast.devices import agrees, probe_values

SCORES_AT_ONCE = 2**19  # stay in the core's cache
LARGEST_16_BIT_SCORE = 64
CAUSAL_ROWS_AT_ONCE = 128


class BlockedAttention(TorchFunctionMode):
    """While this is active, unmasked bfloat16 attention runs as batched matrix products."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if function is scaled_dot_product_attention and _is_plain(args, kwargs):
            return _attend(*args, scale=kwargs.get("scale"), is_causal=kwargs.get("is_causal", False))
        return function(*args, **kwargs)


def blocked_attention_works() -> bool:
    """Return whether `BlockedAttention` agrees with torch's own attention, both causal and not."""
    query, key, value = probe_values(3, 1, 2, CAUSAL_ROWS_AT_ONCE + 8, 16)

    def attended() -> torch.Tensor:
        return torch.cat([scaled_dot_product_attention(query, key, value, is_causal=on) for on in (False, True)])

    def blocked() -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16), BlockedAttention():
            return attended()

    return agrees(blocked, attended, torch.bfloat16)


def _is_plain(args: tuple, kwargs: dict) -> bool:
    """Any other option that is in use, such as a mask or one of a later torch, leaves the call to torch."""
    others = [value for name, value in kwargs.items() if name not in ("scale", "is_causal", "enable_gqa")]
    return (
        torch.is_autocast_enabled("cpu")
        and len(args) == 3
        and args[1].shape == args[2].shape
        and all(args[0].shape[axis] == args[1].shape[axis] for axis in (-2, -1))
        and (args[0].shape == args[1].shape or (kwargs.get("enable_gqa", False) and len(args[0]) == len(args[1])))
        and not any(isinstance(value, torch.Tensor) or value for value in others)
    )


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *, scale: float | None, is_causal: bool
) -> torch.Tensor:
    shape = query.shape
    length, width = shape[-2:]
    scale = width**-0.5 if scale is None else scale
    if key.shape != shape:  # several heads share each key and value, as in Llama
        key, value = (part.repeat_interleave(shape[-3] // key.shape[-3], dim=-3) for part in (key, value))
    if not is_causal:
        key = key - key.mean(-2, keepdim=True)  # softmax ignores the shift, and smaller scores are rounded less
    query, key, value = (part.bfloat16().reshape(-1, length, width) for part in (query, key, value))
    rows = min(length, CAUSAL_ROWS_AT_ONCE if is_causal else max(64, SCORES_AT_ONCE // length))
    heads = max(1, SCORES_AT_ONCE * torch.get_num_threads() // (rows * length))
    attended = torch.empty_like(query, memory_format=torch.contiguous_format)
    for parts in zip(*(part.split(heads) for part in (query, key, value, attended)), strict=True):
        some_query, some_key, some_value, out = parts
        if not (_causal if is_causal else _unmasked)(some_query * scale, some_key, some_value, out, rows):
            # torch's own kernel keeps large scores in float32.
            out[:] = scaled_dot_product_attention(
                some_query[None], some_key[None], some_value[None], is_causal=is_causal, scale=scale
            )[0]
    return attended.view(shape)


def _unmasked(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, out: torch.Tensor, rows: int) -> bool:
    """With centred keys no row is all negative, so softmax needs no shift by the maximum."""
    keys = key.mT.contiguous() if key.shape[1] >= 512 else key.mT
    for some_query, some_out in zip(
        (query * math.log2(math.e)).split(rows, dim=1), out.split(rows, dim=1), strict=True
    ):
        weights = torch.bmm(some_query, keys).exp2_()
        totals = weights.sum(-1, keepdim=True)
        if not (totals.amax() < math.exp(LARGEST_16_BIT_SCORE) and totals.amin() > 0.5):
            return False
        torch.div(torch.bmm(weights, value), totals, out=some_out)
    return True


def _causal(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, out: torch.Tensor, rows: int) -> bool:
    """Keys that a whole block of rows cannot see are left out."""
    future = query.new_full((rows, rows), -torch.inf).triu(1)
    for first in range(0, query.shape[1], rows):
        stop = min(first + rows, query.shape[1])
        scores = torch.bmm(query[:, first:stop], key[:, :stop].mT.contiguous())
        scores[:, :, first:] += future[: stop - first, : stop - first]
        if first == 0 and not scores.amax() < LARGEST_16_BIT_SCORE:
            return False
        out[:, first:stop] = torch.bmm(torch.softmax(scores, -1, out=scores), value[:, :stop].contiguous())
    return True
