"""NOEMA: a linear map of each frame, two residual convolutions over time, and a linear map of the centre frame."""

import torch
from pydantic import Field, PositiveFloat
from torch import nn
from torch.nn.functional import gelu, pad

from boldcast.models.decoders.contrastive import ContrastiveDecoder, Stretch

DILATIONS = (1, 2)
SEEN_FRAMES = 1 + 2 * sum(DILATIONS)


class Noema(ContrastiveDecoder):
    """The decoder of the NOEMA paper, which convolves over up to seven frames."""

    frames: int = Field(
        SEEN_FRAMES, ge=1, le=SEEN_FRAMES, description="The number of rows of BOLD that are read, which must be odd."
    )
    stretch: Stretch = 8
    # Small weights start the network out nearly linear, and leave less random noise for a small study to unlearn.
    initial_scale: PositiveFloat = Field(
        0.1, description="The size of the initial weights, as a multiple of torch's default."
    )

    def layers(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.dropout is not None
        network = NoemaNetwork(inputs, self.width, outputs, self.frames, self.dropout)
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.data *= self.initial_scale
                nn.init.zeros_(layer.bias)
        return network


class TimeBlock(nn.Module):
    """A kernel-3 convolution, GELU, a kernel-1 convolution, a residual sum and layer norm, without padding."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.across = nn.Linear(3 * width, width)
        self.within = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        length = hidden.shape[1] - 2 * self.dilation
        taps = [hidden.narrow(1, tap * self.dilation, length) for tap in range(3)]
        return self.norm(taps[1] + self.within(gelu(self.across(torch.cat(taps, dim=-1)))))


class NoemaNetwork(nn.Module):
    """The layers of `Noema`, from (batch, samples + frames − 1, inputs) to (batch, samples, outputs)."""

    def __init__(self, inputs: int, width: int, outputs: int, frames: int, dropout: float) -> None:
        super().__init__()
        self.frames = frames
        self.project = nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(dropout))
        self.blocks = nn.ModuleList(TimeBlock(width, dilation) for dilation in DILATIONS)
        self.head = nn.Linear(width, outputs)

    def forward(self, stretch: torch.Tensor) -> torch.Tensor:
        hidden = self.project(stretch)
        if self.frames == SEEN_FRAMES:  # no padding reaches the centre frame, so neighbouring windows share the work
            for block in self.blocks:
                hidden = block(hidden)
            return self.head(hidden)
        windows = hidden.unfold(1, self.frames, 1).flatten(0, 1).transpose(1, 2)
        for block, dilation in zip(self.blocks, DILATIONS, strict=True):
            windows = block(pad(windows, (0, 0, dilation, dilation)))
        return self.head(windows[:, self.frames // 2]).unflatten(0, (len(stretch), stretch.shape[1] - self.frames + 1))
