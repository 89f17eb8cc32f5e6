"""Fitting an encoder's network by mean squared error."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch import nn

from boldcast.evaluation.splits import INNER_FOLDS, Holdout
from boldcast.models.data import DataSize, Shape, TrainingData
from boldcast.models.encoders.encoder import Encoder, EncoderModel, Timeline
from boldcast.models.model import Cost, Dimensions, FitContext
from boldcast.models.process_group import ProcessGroup
from boldcast.models.scaling import column_moments
from boldcast.models.stretches import cut_stretches
from boldcast.models.training import Trained

STEPS_PER_EPOCH = 16  # the default batch gives about this many, within its bounds

ModalityDropout = Annotated[
    float, Field(ge=0, lt=1, description="The chance that a training example loses each feature; one always stays.")
]


class NeuralEncoder(EncoderModel, Trained):
    """An encoder whose network is trained on the mean squared error.

    A subclass implements `network`. It overrides `context` if a prediction reads other rows than its own, and `stretch`
    if an example should hold several consecutive rows.
    """

    modality_dropout: ModalityDropout = 0.0
    bagging: bool | None = Field(
        None,
        description="Averages five networks, each stopped by another inner fold, so that every training row is learnt "
        "from. By default only `temporal` does so, with under 20 hours of stimuli.",
    )

    def stretch(self) -> int:
        """Return how many consecutive rows make one training example."""
        return 1

    def sized(self, size: DataSize) -> Self:
        batch = int(np.clip(2 ** round(math.log2(size.rows / STEPS_PER_EPOCH)), 32, 1024))
        return super().sized(size).with_defaults(batch=batch, learning_rate=1e-3)

    def cost(self, dimensions: Dimensions) -> Cost:
        one, networks = Trained.cost(self, dimensions), INNER_FOLDS if self.bagging else 1
        return one._replace(seconds=networks * one.seconds, weights=networks * one.weights)

    def whole_network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        return (
            Average([self.network(widths, shape) for _ in range(INNER_FOLDS)])
            if self.bagging
            else self.network(widths, shape)
        )

    def fit(self, data: TrainingData, context: FitContext) -> Encoder:
        torch.manual_seed(context.seed)
        encoder, timeline = self.prepare(data, context.device)
        bold = data.bold().to(context.device)
        encoder.target_mean[:], spread = column_moments(bold)
        encoder.target_scale[:] = torch.where(spread > 0, spread, 1)
        bold.sub_(encoder.target_mean).div_(encoder.target_scale).nan_to_num_()
        assert data.partition.validation
        networks, holdouts = [encoder.network], [data.partition.validation]
        if isinstance(encoder.network, Average):
            networks = list(encoder.network)
            holdouts = list(islice(cycle(reversed(data.partition.inner_folds or holdouts)), len(networks)))
        for number, (network, holdout) in enumerate(zip(networks, holdouts, strict=True)):
            objective = SquaredError(self, data, holdout, timeline, bold, list(encoder.inputs.widths.values()))
            self.train(network, objective, context.part(number) if number else context)
        return encoder.eval()

    @property
    def learns_from_validation(self) -> bool:
        return bool(self.bagging)


class Average(nn.ModuleList):
    """Averages the predictions of several networks."""

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        return torch.stack([network(stretch, subject) for network in self]).mean(0)


class SquaredError:
    """The `Objective` of an encoder: the mean squared error on standardised (training rows, targets) BOLD.

    A batch is (examples, stretch). Each example holds consecutive rows of one run, as indices among the training rows,
    and is padded with −1.
    """

    def __init__(
        self,
        options: NeuralEncoder,
        data: TrainingData,
        holdout: Holdout,
        timeline: Timeline,
        bold: torch.Tensor,
        widths: list[int],
    ) -> None:
        assert options.batch
        self.options, self.timeline, self.bold = options, timeline, bold
        self.stretch = options.stretch()
        self.examples_per_batch = max(1, options.batch // self.stretch)
        self.widths = timeline.slots.new_tensor(widths)
        self.subjects = torch.from_numpy(data.subjects).to(bold.device)
        self.usable = torch.from_numpy(data.usable).to(bold.device)
        self.rest = np.flatnonzero(data.select(holdout.rest))
        # Consecutive only within a run, even where runs share their slots.
        self.clock = timeline.slots.cpu().numpy() + len(timeline.values) * data.run_numbers
        self.held = self._examples(np.flatnonzero(data.select(holdout.held)), shift=0)

    def batches(self) -> Sequence[torch.Tensor]:
        examples = self._examples(self.rest, shift=int(torch.randint(self.stretch, ())))
        return examples[torch.randperm(len(examples))].tensor_split(math.ceil(len(examples) / self.examples_per_batch))

    def loss(self, network: nn.Module, batch: torch.Tensor, group: ProcessGroup) -> torch.Tensor:
        own = batch[group.share(len(batch))]
        total = self._squared_error(network, own) if len(own) else 0 * self._squared_error(network, batch[:1])
        return total * group.size / self._count(batch)

    def validate(self, network: nn.Module) -> float:
        totals = [self._squared_error(network, batch) for batch in self.held.split(4 * self.examples_per_batch)]
        return float(torch.stack(totals).sum() / self._count(self.held))

    def _count(self, batch: torch.Tensor) -> torch.Tensor:
        return ((batch >= 0).sum(1) * self.usable.sum(1)[self.subjects[batch[:, 0]]]).sum()

    def _examples(self, rows: np.ndarray, shift: int) -> torch.Tensor:
        return torch.from_numpy(cut_stretches(rows, self.clock[rows], self.stretch, shift)).to(self.bold.device)

    def _squared_error(self, network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
        before, after = self.options.context()
        offsets = torch.arange(-before, self.stretch + after, device=batch.device)
        slots = self.timeline.slots[batch[:, :1]] + offsets
        # A short example must not see what lies beyond its own context, which may be another run.
        in_reach = offsets < (batch >= 0).sum(1, keepdim=True) + after
        values = self.timeline.values[slots * in_reach].mul_(in_reach[..., None])
        if network.training and self.options.modality_dropout:
            chances = torch.rand(len(batch), len(self.widths), device=batch.device)
            kept = (chances >= self.options.modality_dropout) | (chances == chances.amax(1, keepdim=True))
            values *= kept.repeat_interleave(self.widths, dim=1)[:, None]
        subjects = self.subjects[batch[:, 0]]
        known = (batch >= 0)[..., None] & self.usable[subjects][:, None]
        return torch.where(known, network(values, subjects).float() - self.bold[batch], 0).square().sum()
