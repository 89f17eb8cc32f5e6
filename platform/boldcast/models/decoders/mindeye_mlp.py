"""After MindEye: a projection of the centre frame, then four residual blocks."""

import torch
from torch import nn

from boldcast.models.decoders.contrastive import ContrastiveDecoder
from boldcast.models.decoders.decoder import Frames, JoinedFrames

BLOCKS = 4
BLOCK_DROPOUT = 0.15


class MindEyeMlp(ContrastiveDecoder):
    """A decoder of residual dense blocks, which by default reads a single frame."""

    frames: Frames = 1

    def layers(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.dropout is not None
        blocks = (Residual(*_dense(self.width, self.width, BLOCK_DROPOUT)) for _ in range(BLOCKS))
        projection = _dense(self.frames * inputs, self.width, self.dropout)
        return nn.Sequential(JoinedFrames(self.frames), *projection, *blocks, nn.Linear(self.width, outputs))


def _dense(inputs: int, outputs: int, dropout: float) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.GELU(), nn.Dropout(dropout)]


class Residual(nn.Sequential):
    """Adds the output of its layers to their input."""

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden + super().forward(hidden)
