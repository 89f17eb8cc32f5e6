"""Fitting an encoder's network by mean squared error."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import nn

from boldcast.models.data import TrainingData
from boldcast.models.encoders.encoder import Context, Encoder, EncoderModel, Timeline
from boldcast.models.model import Amount, Session
from boldcast.models.scaling import column_moments
from boldcast.models.training import Trained

STEPS_PER_EPOCH = 16  # the default batch gives about this many, within its bounds


class NeuralEncoder(EncoderModel, Trained):
    def stretch(self) -> int:
        """How many consecutive rows make one training example."""
        return 1

    def sized(self, amount: Amount) -> Self:
        return self.with_defaults(batch=int(np.clip(2 ** round(math.log2(amount.rows / STEPS_PER_EPOCH)), 32, 1024)))

    def fit(self, data: TrainingData, session: Session) -> Encoder:
        torch.manual_seed(session.seed)
        encoder, timeline = self.prepare(data, session.device)
        bold = data.bold().to(session.device)
        encoder.target_mean[:], spread = column_moments(bold)
        encoder.target_scale[:] = torch.where(spread > 0, spread, 1)
        bold.sub_(encoder.target_mean).div_(encoder.target_scale)
        assert self.batch
        self.train(
            encoder.network, SquaredError(data, timeline, bold, self.context(), self.stretch(), self.batch), session
        )
        return encoder.eval()


class SquaredError:
    """An example is a stretch of one run's rows, given as their indices among the training rows; −1 pads it."""

    def __init__(
        self, data: TrainingData, timeline: Timeline, bold: torch.Tensor, context: Context, stretch: int, batch: int
    ) -> None:
        self.timeline, self.bold, self.context, self.stretch = timeline, bold, context, stretch
        self.examples_per_batch = max(1, batch // stretch)
        self.subjects = torch.from_numpy(data.subjects).to(bold.device)
        self.run = np.concatenate([np.full(data.partition.train[run.rows].sum(), n) for n, run in enumerate(data.runs)])
        assert data.partition.validation
        self.rest = np.flatnonzero(data.select(data.partition.validation.rest))
        self.held = self._examples(np.flatnonzero(data.select(data.partition.validation.held)), shift=0)

    def batches(self) -> Sequence[torch.Tensor]:
        examples = self._examples(self.rest, shift=int(torch.randint(self.stretch, ())))
        return examples[torch.randperm(len(examples))].tensor_split(math.ceil(len(examples) / self.examples_per_batch))

    def loss(self, network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
        total, count = self._errors(network, batch)
        return total / count.clamp(min=1)

    def validate(self, network: nn.Module) -> float:
        sums = [torch.stack(self._errors(network, batch)) for batch in self.held.split(4 * self.examples_per_batch)]
        total, count = torch.stack(sums).sum(0)
        return float(total / count)

    def _examples(self, rows: np.ndarray, shift: int) -> torch.Tensor:
        """Cut unbroken spells of `rows` into stretches, the first of each spell `shift` rows short."""
        slots = self.timeline.slots.cpu().numpy()[rows]
        opens_spell = np.append(True, (np.diff(slots) != 1) | (np.diff(self.run[rows]) != 0))
        position = np.arange(len(rows))
        in_spell = position - np.maximum.accumulate(position * opens_spell)
        opens = opens_spell | ((in_spell + shift) % self.stretch == 0)
        examples = np.full((opens.sum(), self.stretch), -1)
        examples[opens.cumsum() - 1, position - np.maximum.accumulate(position * opens)] = rows
        return torch.from_numpy(examples).to(self.bold.device)

    def _errors(self, network: nn.Module, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        before, after = self.context
        offsets = torch.arange(-before, self.stretch + after, device=batch.device)
        slots = (self.timeline.slots[batch[:, :1]] + offsets).clamp(max=len(self.timeline.values) - 1)
        # A short example must not see what lies beyond its own context, which may be another run.
        in_reach = offsets < (batch >= 0).sum(1, keepdim=True) + after
        predicted = network(self.timeline.values[slots] * in_reach[..., None], self.subjects[batch[:, 0]])
        measured = self.bold[batch]
        known = (batch >= 0)[..., None] & ~measured.isnan()
        return torch.where(known, predicted.float() - measured.nan_to_num(), 0).square().sum(), known.sum().float()
