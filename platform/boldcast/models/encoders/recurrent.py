"""Recurrent networks over the lags of the joined features, then a dense layer. The LSTM has half its width."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import nn

from boldcast.models.encoders.windowed import WindowedEncoder


class Lstm(WindowedEncoder):
    directions: ClassVar[int] = 1

    def front(self, width: int) -> tuple[nn.Module, int]:
        return nn.Identity(), width

    def body(self, widths: Mapping[str, int]) -> tuple[nn.Module, int]:
        assert self.hidden
        front, width = self.front(sum(widths.values()))
        state = max(1, self.hidden // 2)
        recurrence = FinalState(nn.LSTM(width, state, batch_first=True, bidirectional=self.directions == 2))
        return nn.Sequential(front, recurrence, *self.dense(self.directions * state, self.hidden)), self.hidden


class BiLstm(Lstm):
    directions = 2


class ConvLstm(Lstm):
    def front(self, width: int) -> tuple[nn.Module, int]:
        assert self.hidden
        channels = max(1, self.hidden // 2)
        return OverTime(nn.Conv1d(width, channels, 3, padding=1), nn.ReLU()), channels


class OverTime(nn.Sequential):
    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return super().forward(windows.mT).mT


class FinalState(nn.Module):
    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.lstm = lstm

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        _, (states, _) = self.lstm(windows)
        return states.transpose(0, 1).flatten(1)
