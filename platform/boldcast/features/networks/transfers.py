"""Copying inputs to a GPU while it works, and states between the GPUs that share a model."""

from functools import cache
from typing import Any

import torch
from torch import nn


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return the values on the device. The copy to a GPU neither waits for what it is running nor holds that up."""
    if device.type != "cuda" or not values.is_cpu:
        return values.to(device)
    running, copying = torch.cuda.current_stream(device), _copying_stream(device)
    with torch.cuda.stream(copying):
        uploaded = values.pin_memory().to(device, non_blocking=True)
    running.wait_stream(copying)
    uploaded.record_stream(running)  # or its memory could be reused by the next copy while it is being read
    return uploaded


def run_elsewhere(block: nn.Module, device: torch.device, home: torch.device) -> None:
    """Let a block whose weights are on `device` be called as if it were at `home`, with the rest of its model."""
    block.register_forward_pre_hook(lambda _block, *inputs: _moved(inputs, device), with_kwargs=True)
    block.register_forward_hook(lambda _block, _args, output: _moved(output, home), prepend=True)


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device) if value.device.type == device.type else value  # lengths, say, belong on the host
    if type(value) in (list, tuple):
        return type(value)(_moved(each, device) for each in value)
    if isinstance(value, dict):
        return type(value)(**{name: _moved(each, device) for name, each in value.items()})
    return value
