"""One hidden layer on the joined frames. With `frames: 1` it is the NOEMA paper's plain MLP."""

from torch import nn

from boldcast.models.decoders.contrastive import ContrastiveDecoder
from boldcast.models.decoders.decoder import JoinedFrames


class ContextMlp(ContrastiveDecoder):
    """A decoder with one hidden layer, on all frames side by side."""

    def layers(self, inputs: int, outputs: int) -> nn.Module:
        assert self.width and self.dropout is not None
        hidden = nn.Linear(self.frames * inputs, self.width), nn.GELU(), nn.Dropout(self.dropout)
        return nn.Sequential(JoinedFrames(self.frames), *hidden, nn.Linear(self.width, outputs))
