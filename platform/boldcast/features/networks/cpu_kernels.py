"""Faster linear layers, convolutions and attention on a processor, through oneDNN.

torch sends these to MKL, which reaches less than half the speed on AMD processors, and repacks weights on each call.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import Conv1D, activations

# Where transformers' feed-forward blocks keep their first layer, activation and second layer.
FEED_FORWARD_NAMES = (
    ("fc1", "activation_fn", "fc2"),
    ("fc1", "activation", "fc2"),
    ("c_fc", "act", "c_proj"),
    ("intermediate_dense", "intermediate_act_fn", "output_dense"),
    ("dense", "intermediate_act_fn", None),
)
FUSED = {activations.GELUActivation: ("gelu", "none"), activations.NewGELUActivation: ("gelu", "tanh")}
QUICK_GELU_SLOPE = 1.702
TYPICAL_ROWS = 512
SCORES_AT_ONCE = 2**19  # stay in the core's cache
LARGEST_16_BIT_SCORE = 64
CAUSAL_ROWS_AT_ONCE = 128


def pack_layers(dtypes: Mapping[nn.Module, torch.dtype]) -> None:
    """`dtypes` has every part of a model."""
    fused = _fuse_activations([part for part, dtype in dtypes.items() if dtype != torch.float32])
    for part, dtype in dtypes.items():
        if type(part) in (nn.Linear, Conv1D):
            part.forward = _packed_forward(part, dtype, *fused.get(part, ("none", "")))
        elif (
            type(part) is nn.Conv1d
            and part.padding_mode == "zeros"
            and not isinstance(part.padding, str)
            and part.in_channels > 1
        ):
            part.forward = partial(_channels_last_convolution, part)  # type: ignore[method-assign]


def _fuse_activations(parts: list[nn.Module]) -> dict[nn.Module, tuple[str, str]]:
    """Remove the activations that the layer before them can apply as it writes its output."""
    fused: dict[nn.Module, tuple[str, str]] = {}
    for block in parts:
        for names in FEED_FORWARD_NAMES:
            first, activation, second = (getattr(block, name or "", None) for name in names)
            if not isinstance(first, nn.Linear | Conv1D) or (names[2] and second is None) or hasattr(block, "fc3"):
                continue
            if type(activation) in FUSED:
                fused[first] = FUSED[type(activation)]
            elif isinstance(activation, activations.QuickGELUActivation) and isinstance(second, nn.Linear):
                # x·sigmoid(1.702x) is swish(1.702x) / 1.702, and both factors go into the weights.
                for weight in first.parameters():
                    weight.data = weight * QUICK_GELU_SLOPE
                second.weight.data = second.weight / QUICK_GELU_SLOPE
                fused[first] = "swish", ""
            else:
                continue
            setattr(block, names[1], nn.Identity())
    return fused


def _packed_forward(
    layer: Any, dtype: torch.dtype, activation: str, variant: str
) -> Callable[[torch.Tensor], torch.Tensor]:
    weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), TYPICAL_ROWS)
    bias = None if layer.bias is None else layer.bias.detach().to(dtype)
    return lambda values: torch.ops.mkldnn._linear_pointwise(values.to(dtype), packed, bias, activation, [], variant)


def _channels_last_convolution(layer: Any, values: torch.Tensor) -> torch.Tensor:
    """The layout that oneDNN computes in. The next layer keeps it, which saves reordering long signals twice."""
    values = values.to(layer.weight.dtype)[:, :, None].contiguous(memory_format=torch.channels_last)
    sizes = ((fill, *size) for fill, size in ((1, layer.stride), (0, layer.padding), (1, layer.dilation)))
    return torch.conv2d(values, layer.weight[:, :, None], layer.bias, *sizes, layer.groups)[:, :, 0]  # type: ignore[call-overload]


class BlockedAttention(TorchFunctionMode):
    """While active, unmasked bfloat16 attention runs as batched matrix products."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        is_plain = (
            torch.is_autocast_enabled("cpu")
            and len(args) == 3
            and kwargs.get("attn_mask") is None
            and not kwargs.get("enable_gqa")
        )
        if function is scaled_dot_product_attention and is_plain and args[0].shape == args[1].shape == args[2].shape:
            return _attend(*args, scale=kwargs.get("scale"), is_causal=kwargs.get("is_causal", False))
        return function(*args, **kwargs)


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *, scale: float | None, is_causal: bool
) -> torch.Tensor:
    shape = query.shape
    length, width = shape[-2:]
    scale = width**-0.5 if scale is None else scale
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
