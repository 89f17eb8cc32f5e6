"""A user's own extractors and model, as the manual describes them."""

import os
import time
from pathlib import Path

import numpy as np
import torch

from boldcast.features.extractor import Extractor
from boldcast.media.frames import FrameRequest, Geometry
from boldcast.media.sound import SoundRequest
from boldcast.models.encoders.encoder import Context, SubjectHeads
from boldcast.models.encoders.neural import NeuralEncoder


class Redness(Extractor):
    frames: int = 4

    reads = "video"

    def request(self, steps):
        return FrameRequest(steps.centres(self.frames).ravel(), Geometry((32, 32), interpolation="area"))

    def compute(self, model, clip, steps):
        pixels = clip.pixels[clip.showing(steps.centres(self.frames))]
        return steps.rows(pixels[..., 0].mean(axis=(1, 2, 3)))


class Peak(Extractor):
    """Runs on the model workers, logs each shard, and kills its process on sound louder than `fatal`."""

    log: str = os.devnull
    fatal: float = 2.0
    pause: float = 0.0

    reads = "audio"

    def request(self, steps):
        return SoundRequest(steps.starts[0], steps.ends[-1], 8000)

    def load(self, device):
        return np.max

    def compute(self, model, clip, steps):
        if clip.samples.max() > self.fatal:
            os._exit(1)
        time.sleep(self.pause)
        with Path(self.log).open("a") as log:
            print(steps.first, file=log)
        return steps.rows([model(clip.cut(start, steps.length)) for start in steps.starts])


class TwoRowsAgo(NeuralEncoder):
    def context(self):
        return Context(before=2, after=0)

    def network(self, widths, shape):
        return TwoRowsAgoNetwork(sum(widths.values()), shape)


class TwoRowsAgoNetwork(torch.nn.Module):
    def __init__(self, width, shape):
        super().__init__()
        self.heads = SubjectHeads(width, shape)

    def forward(self, stretch, subject):
        return self.heads(stretch[:, :-2], subject)


class SpareWeight(TwoRowsAgo):
    """Has a weight that no loss depends on, and a layer for each subject that a batch may leave unused."""

    def network(self, widths, shape):
        return SpareWeightNetwork(sum(widths.values()), shape)


class SpareWeightNetwork(torch.nn.Module):
    def __init__(self, width, shape):
        super().__init__()
        self.spare = torch.nn.Parameter(torch.ones(3))
        self.own = torch.nn.ModuleList(torch.nn.Linear(width, shape.targets) for _ in range(shape.subjects))

    def forward(self, stretch, subject):
        return torch.stack([self.own[who](rows[:-2]) for rows, who in zip(stretch, subject, strict=True)])
