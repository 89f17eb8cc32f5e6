"""Fitting a decoder's network with the symmetric CLIP loss."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import nn
from torch.nn.functional import cross_entropy, dropout, normalize

from boldcast.evaluation.retrieval import retrieval_ranks
from boldcast.models.data import DataSize, TrainingData
from boldcast.models.decoders.decoder import Decoder, DecoderModel, Pairs
from boldcast.models.model import Dimensions, FitContext
from boldcast.models.process_group import ProcessGroup
from boldcast.models.stretches import cut_stretches
from boldcast.models.training import Averaging, Trained

LOWEST_TEMPERATURE = 0.002

Stretch = Annotated[
    PositiveInt, Field(description="The number of consecutive samples that share their frames in training.")
]


class ContrastiveDecoder(DecoderModel, Trained):
    """A decoder that is trained with the symmetric CLIP loss.

    A subclass implements `layers`, in which it may use `width` and `dropout`. It gets the input dropout, the
    temperature and the training loop from here.
    """

    width: PositiveInt | None = Field(
        None, description="The width of the hidden layers. By default it follows from the number of rows."
    )
    dropout: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The dropout rate after the first layer. By default it rises with the number of rows.",
    )
    input_dropout: float = Field(
        0.2, ge=0, lt=1, description="The share of the BOLD values that are hidden in training."
    )
    temperature: PositiveFloat = Field(0.1, description="The temperature of the CLIP loss.")
    learn_temperature: bool = Field(False, description="Trains the temperature too, starting from `temperature`.")
    averaging: Averaging = 2.0
    stretch: Stretch = 1
    shuffle: Literal["none", "fixed", "each"] = Field(
        "none",
        description="Reorders the frames as a control: in one `fixed` order for all samples, or in another for `each`.",
    )

    def layers(self, inputs: int, outputs: int) -> nn.Module:
        """Return a module from (batch, samples + frames − 1, inputs) to (batch, samples, outputs).

        `inputs` is the number of targets in the BOLD, and `outputs` is the width of a segment's embedding.
        """
        raise NotImplementedError

    def sized(self, size: DataSize) -> Self:
        width = _power_of_two(size.rows / 12, 128, 4096)
        batch, rate = _power_of_two(size.rows / 16, 64, 4096), min(1e-3, 0.5 / (self.width or width))
        dropout = 0.7 if width >= 2048 else 0.5 if width >= 512 else 0.3
        return super().sized(size).with_defaults(width=width, batch=batch, dropout=dropout, learning_rate=rate)

    @property
    def is_local(self) -> bool:
        return super().is_local and self.shuffle != "each"  # a sample's order follows from its place in the batch

    def weight_count(self, dimensions: Dimensions) -> float:
        assert self.width
        return self.width * (self.frames * dimensions.targets + 8 * self.width + dimensions.inputs)

    def network(self, inputs: int, outputs: int) -> nn.Module:
        return Contrastive(self, self.layers(inputs, outputs))

    def fit(self, data: TrainingData, context: FitContext) -> Decoder:
        torch.manual_seed(context.seed)
        decoder, examples = self.prepare(data, context.device)
        assert data.partition.validation
        rest, held = data.partition.validation.rest, data.partition.validation.held
        self.train(decoder.network, ClipLoss(self, examples.pairs(self.used(rest)), examples.pairs(held)), context)
        return decoder.eval()


def _power_of_two(near: float, lowest: int, highest: int) -> int:
    return int(np.clip(2 ** round(math.log2(near)), lowest, highest))


class Contrastive(nn.Module):
    """A decoder's layers, with the shuffling and dropout of their input, and the temperature of their loss."""

    order: torch.Tensor

    def __init__(self, options: ContrastiveDecoder, layers: nn.Module) -> None:
        super().__init__()
        self.layers, self.shuffle, self.input_dropout = layers, options.shuffle, options.input_dropout
        self.log_temperature = nn.Parameter(torch.tensor(options.temperature).log(), options.learn_temperature)
        self.register_buffer("order", torch.randperm(options.frames))

    @property
    def temperature(self) -> torch.Tensor:
        """The loss's temperature, as a scalar. A learnt one is kept at `LOWEST_TEMPERATURE` or above."""
        return self.log_temperature.exp().clamp(min=LOWEST_TEMPERATURE if self.log_temperature.requires_grad else 0)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        if self.shuffle == "fixed":
            frames = frames[:, self.order]
        elif self.shuffle == "each":
            generator = None if self.training else torch.Generator().manual_seed(0)  # so that scoring repeats
            orders = torch.rand(frames.shape[:2], generator=generator).argsort(1).to(frames.device)
            frames = frames.take_along_dim(orders[..., None], dim=1)
        return self.layers(dropout(frames, self.input_dropout, self.training))


def clip_loss(predicted: torch.Tensor, embeddings: torch.Tensor, temperature: torch.Tensor | float) -> torch.Tensor:
    """Return the symmetric cross-entropy of matching two (samples, width) arrays row by row, by their cosines."""
    logits = ((normalize(predicted, dim=1) / temperature) @ normalize(embeddings, dim=1).T).float()
    own = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits, own) + cross_entropy(logits[None], own[None])) / 2  # by columns, with no copy


class ClipLoss:
    """The `Objective` of a decoder, in which the other samples of a batch are the negatives.

    A batch is (examples, stretch). Each example holds the indices of samples that are one row apart, and is padded with
    −1.
    """

    def __init__(self, options: ContrastiveDecoder, training: Pairs, validation: Pairs) -> None:
        self.options, self.training, self.validation = options, training, validation
        self.centres = training.centres.cpu().numpy()
        # Shuffled frames cannot be shared, and nor can those of steps that are not one row apart.
        shares_frames = options.shuffle == "none" and np.median(np.abs(np.diff(self.centres) - 1)) < 1e-4
        self.stretch = options.stretch if shares_frames else 1

    def batches(self) -> Sequence[torch.Tensor]:
        assert self.options.batch
        shift = int(torch.randint(self.stretch, ()))
        stretches = torch.from_numpy(cut_stretches(np.arange(len(self.centres)), self.centres, self.stretch, shift))
        shuffled = stretches[torch.randperm(len(stretches))].to(self.training.centres.device)
        return shuffled.tensor_split(min(len(shuffled), math.ceil(len(self.centres) / self.options.batch)))

    def loss(self, network: nn.Module, batch: torch.Tensor, group: ProcessGroup) -> torch.Tensor:
        assert isinstance(network, Contrastive)
        pairs, own = self.training, batch[group.share(len(batch))]
        predicted = network(pairs.recording.frames(pairs.centres[own[:, 0]], self.options.frames, self.stretch))
        # Every worker's loss has the whole batch as negatives.
        predicted = group.gather(predicted.float().flatten(1), len(batch)).unflatten(1, (self.stretch, -1))
        return clip_loss(predicted[batch >= 0], pairs.embeddings[batch[batch >= 0]], network.temperature)

    def validate(self, network: nn.Module) -> float:
        """Return the mean relative rank, which is steadier than the median on few samples."""
        pairs = self.validation
        predicted = pairs.recording.predict(network, pairs.centres, self.options.frames, self.stretch)
        if not predicted.isfinite().all():
            return math.nan
        _, first, true = np.unique(pairs.segments, axis=0, return_index=True, return_inverse=True)
        with torch.autocast(predicted.device.type, enabled=False):
            pool = pairs.embeddings[torch.from_numpy(first)]
            ranks = retrieval_ranks(predicted, pool, torch.from_numpy(true).to(predicted.device))
        return float(ranks.mean() / len(first))
