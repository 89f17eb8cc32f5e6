"""Two dense layers on the joined lags."""

from collections.abc import Mapping

from torch import nn

from boldcast.models.encoders.windowed import WindowedEncoder


class Mlp(WindowedEncoder):
    """An encoder of two dense layers, on all lags of all features side by side."""

    def body(self, widths: Mapping[str, int]) -> tuple[nn.Module, int]:
        assert self.hidden
        joined = len(self.lags) * sum(widths.values())
        return nn.Sequential(nn.Flatten(), *self.dense(joined, self.hidden, self.hidden)), self.hidden
