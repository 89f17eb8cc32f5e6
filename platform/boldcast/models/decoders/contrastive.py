"""Fitting a decoder's network with the symmetric CLIP loss."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from boldcast.evaluation.retrieval import retrieval_ranks
from boldcast.models.data import TrainingData
from boldcast.models.decoders.decoder import SAMPLES_AT_ONCE, Decoder, DecoderModel, Pairs
from boldcast.models.model import Amount, Session
from boldcast.models.training import Trained


class ContrastiveDecoder(DecoderModel, Trained):
    temperature: PositiveFloat = 0.1

    def sized(self, amount: Amount) -> Self:
        return self.with_defaults(batch=int(np.clip(2 ** round(math.log2(amount.rows / 8)), 64, 4096)))

    def fit(self, data: TrainingData, session: Session) -> Decoder:
        torch.manual_seed(session.seed)
        decoder, examples = self.prepare(data, session.device)
        assert data.partition.validation
        rest, held = (examples.pairs(rows) for rows in (data.partition.validation.rest, data.partition.validation.held))
        self.train(decoder.network, ClipLoss(self, rest, held), session)
        return decoder.eval()


def clip_loss(predicted: torch.Tensor, targets: torch.Tensor, temperature: float) -> torch.Tensor:
    with torch.autocast(predicted.device.type, enabled=False):  # a low temperature magnifies rounding
        logits = normalize(predicted.float(), dim=1) @ normalize(targets, dim=1).T / temperature
    own = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2


class ClipLoss:
    def __init__(self, options: ContrastiveDecoder, training: Pairs, validation: Pairs) -> None:
        self.options, self.training, self.validation = options, training, validation

    def batches(self) -> Sequence[torch.Tensor]:
        assert self.options.batch
        order = torch.randperm(len(self.training.centres)).to(self.training.centres.device)
        return order.tensor_split(math.ceil(len(order) / self.options.batch))

    def loss(self, network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
        pairs = self.training
        predicted = network(pairs.recording.frames(pairs.centres[batch], self.options.frames))[:, 0]
        return clip_loss(predicted, pairs.targets[batch], self.options.temperature)

    def validate(self, network: nn.Module) -> float:
        """The mean relative rank, which is steadier than the median on few samples."""
        pairs = self.validation
        parts = pairs.centres.split(SAMPLES_AT_ONCE)
        predicted = torch.cat([network(pairs.recording.frames(part, self.options.frames))[:, 0] for part in parts])
        if not predicted.isfinite().all():
            return math.nan
        _, first, true = np.unique(pairs.segments.cpu().numpy(), axis=0, return_index=True, return_inverse=True)
        with torch.autocast(predicted.device.type, enabled=False):
            ranks = retrieval_ranks(predicted, pairs.targets[first], torch.from_numpy(true).to(predicted.device))
        return float(ranks.mean() / len(first))
