"""Taking one subject's part out of a module that was fitted to several."""

from dataclasses import replace

import torch
from torch import nn

from boldcast.errors import WorkFailed
from boldcast.models.data import UNSEEN, Shape
from boldcast.models.decoders.decoder import Decoder
from boldcast.models.encoders.encoder import SubjectHeads
from boldcast.models.model import Model

PROBE_ROWS = 16


class Inseparable(WorkFailed):
    """A network mixes its subjects' weights in a way that cannot be undone."""


@torch.no_grad()
def one_subject(model: Model, pooled: nn.Module, shape: Shape, head: int) -> nn.Module:
    """Return a module for a single subject that predicts what `pooled` does for subject number `head`."""
    if isinstance(pooled, Decoder):  # it is never told whose BOLD it reads
        return pooled
    single = model.blank(replace(shape, subjects=1)).eval()
    _copy(pooled, single, head, shape.subjects)
    if not _agree(pooled, single, shape, head):
        raise Inseparable(
            f"one subject's weights cannot be told from the others' in '{model.kind}', so it is not registered; keep "
            "what differs between subjects in SubjectHeads or along an axis of shape.subjects, or use `subjects: each`"
        )
    return single


def _copy(pooled: nn.Module, single: nn.Module, head: int, subjects: int) -> None:
    """Copy the weights. A part that is larger in `pooled` has an entry per subject, and perhaps an unseen one's."""
    sources, parts = _parts(pooled), _parts(single)
    for name, part in parts.items():
        source = sources.get(name)
        if isinstance(pooled, nn.ModuleList | nn.ParameterList) and len(pooled) > len(parts):
            source = pooled[head] if _has_entry(len(pooled), head, subjects) else None
        if isinstance(source, nn.Module) and isinstance(part, nn.Module):
            _copy(source, part, head, subjects)
        elif isinstance(source, torch.Tensor) and isinstance(part, torch.Tensor):
            _copy_tensor(source, part, head, subjects)
    if isinstance(pooled, SubjectHeads) and isinstance(single, SubjectHeads) and head != UNSEEN:
        _add_own_head(pooled, single, head)


def _parts(module: nn.Module) -> dict[str, nn.Module | torch.Tensor]:
    return dict(
        [*module.named_children(), *module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    )


def _add_own_head(pooled: SubjectHeads, single: SubjectHeads, head: int) -> None:
    """Only the sum is kept: with two subjects, the shared head and one's own would give away the other's."""
    if pooled.own is not None and single.own is None:
        single.shared.weight += pooled.own_pace * pooled.own[head].T


def _copy_tensor(source: torch.Tensor, destination: torch.Tensor, head: int, subjects: int) -> None:
    for axis, (size, kept) in enumerate(zip(source.shape, destination.shape, strict=True)):
        if size != kept:
            if not _has_entry(size, head, subjects):
                return
            source = source.select(axis, head).unsqueeze(axis)
    destination.copy_(source)


def _has_entry(size: int, head: int, subjects: int) -> bool:
    return size == subjects + 1 or (size == subjects and head != UNSEEN)


def _agree(pooled: nn.Module, single: nn.Module, shape: Shape, head: int) -> bool:
    """Compare the two on random features, since a user's network may use the subject's number in any way."""
    random = torch.Generator().manual_seed(0)
    features = {name: torch.randn(PROBE_ROWS, width, generator=random) for name, width in shape.features.items()}
    present = dict.fromkeys(features, torch.ones(PROBE_ROWS, dtype=torch.bool))
    expected = pooled(features, present, head).nan_to_num()
    found = single(features, present, min(head, 0)).nan_to_num()
    return bool((found - expected).abs().max() <= 1e-4 * expected.abs().max())
