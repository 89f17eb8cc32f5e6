"""Recurrent networks over the lags of the joined features, then a dense layer. The LSTM has half its width."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import nn

from boldcast.models.encoders.windowed import WindowedEncoder


class Lstm(WindowedEncoder):
    """An encoder that reads each row's lags with an LSTM, oldest first."""

    directions: ClassVar[int] = 1

    def front(self, width: int) -> tuple[nn.Module, int]:
        """Return the module that (rows, lags, width) passes through before the LSTM, and the width that it gives."""
        return nn.Identity(), width

    def body(self, widths: Mapping[str, int]) -> tuple[nn.Module, int]:
        assert self.hidden
        front, width = self.front(sum(widths.values()))
        state = max(1, self.hidden // 2)
        recurrence = FinalState(nn.LSTM(width, state, batch_first=True, bidirectional=self.directions == 2))
        return nn.Sequential(front, recurrence, *self.dense(self.directions * state, self.hidden)), self.hidden


class BiLstm(Lstm):
    """An encoder that reads each row's lags with an LSTM in both directions."""

    directions = 2


class ConvLstm(Lstm):
    """An encoder that convolves over each row's lags before its LSTM reads them."""

    def front(self, width: int) -> tuple[nn.Module, int]:
        assert self.hidden
        channels = max(1, self.hidden // 2)
        return OverTime(nn.Conv1d(width, channels, 3, padding=1), nn.ReLU()), channels


class OverTime(nn.Sequential):
    """Applies layers that expect (rows, width, lags) to (rows, lags, width)."""

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return super().forward(windows.mT).mT


class FinalState(nn.Module):
    """Reduces (rows, lags, width) to an LSTM's last hidden states, as (rows, directions × state)."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.lstm = lstm

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        _, (states, _) = self.lstm(windows)
        return states.transpose(0, 1).flatten(1)
