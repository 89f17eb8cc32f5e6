"""The base class of encoders, the module that they build, and the timeline of features that they are fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field
from torch import nn

from boldcast.models.data import UNSEEN, DataSize, Features, Samples, Shape, TrainingData
from boldcast.models.model import Model
from boldcast.models.scaling import Inputs
from boldcast.options import as_list

MUCH_REST = 0.1  # of the rows
MOST_COPIED_WEIGHTS = 2**18  # up to here, a copy of its head for each example is quicker than sorting them by subject

Lags = Annotated[
    list[Annotated[int, Field(ge=-1000, le=1000)]],
    BeforeValidator(as_list),
    Field(min_length=1),
    AfterValidator(lambda lags: sorted(set(lags))),
]


class Context(NamedTuple):
    """The rows of features that one predicted row draws on, besides its own."""

    before: int
    after: int

    @staticmethod
    def of(lags: list[int]) -> Context:
        """Return the context that these lags need."""
        return Context(max(0, *lags), -min(0, *lags))

    def lagged(self, stretch: torch.Tensor, lags: list[int]) -> torch.Tensor:
        """Turn (..., before + rows + after, width) into (..., rows, lags, width). Lag k holds row t − k."""
        rows = stretch.shape[-2] - self.before - self.after
        return torch.stack([stretch.narrow(-2, self.before - lag, rows) for lag in lags], dim=-2)


class SubjectHeads(nn.Module):
    """A linear head that all share, plus one for each subject. An unseen subject gets the shared head alone."""

    def __init__(self, width: int, shape: Shape, own_pace: float = 1.0) -> None:
        """With `own_pace` below one, the subjects' own heads learn that much more slowly than the shared one."""
        super().__init__()
        self.own_pace = own_pace
        self.shared = nn.Linear(width, shape.targets)
        self.own = nn.Parameter(torch.zeros(shape.subjects, width, shape.targets)) if shape.subjects > 1 else None

    def forward(self, hidden: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        """Return (batch, rows, targets) from (batch, rows, width) and the (batch,) subjects' numbers."""
        predicted = self.shared(hidden)
        if self.own is None:
            return predicted
        hidden = hidden * self.own_pace
        if len(subject) * self.own[0].numel() <= MOST_COPIED_WEIGHTS:
            heads = self.own.index_select(0, subject.clamp(min=0))
            return predicted + torch.bmm(hidden, heads) * (subject != UNSEEN)[:, None, None]
        order = subject.argsort(stable=True)
        counts = torch.bincount(subject - UNSEEN, minlength=len(self.own) + 1).tolist()
        unseen, *parts = hidden.index_select(0, order).split(counts)
        own = [part @ head for part, head in zip(parts, self.own.unbind(), strict=True) if len(part)]
        return predicted.index_add(0, order[len(unseen) :], torch.cat(own)) if own else predicted


class Encoder(nn.Module):
    """Predicts a whole run's BOLD from its features. A target that no training subject had is NaN."""

    target_mean: torch.Tensor
    target_scale: torch.Tensor
    usable: torch.Tensor

    def __init__(self, inputs: Inputs, network: nn.Module, context: Context, targets: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.network = network
        self.context = context
        self.register_buffer("target_mean", torch.zeros(targets))
        self.register_buffer("target_scale", torch.ones(targets))
        self.register_buffer("usable", torch.ones(targets, dtype=torch.bool))

    def forward(self, features: Features, present: Features, subject: int = UNSEEN) -> torch.Tensor:
        """Return (rows, targets) from each feature's (rows, width) values and (rows,) presence."""
        values, absent = self.inputs(features, present), self.inputs.absent_row()
        stretch = torch.cat([absent.expand(self.context.before, -1), values, absent.expand(self.context.after, -1)])
        predicted = self.network(stretch[None], torch.tensor([subject], device=stretch.device))[0]
        return torch.where(self.usable, predicted * self.target_scale + self.target_mean, torch.nan)


class EncoderModel(Model):
    """A model that predicts BOLD from features.

    A subclass implements `network` and `fit`, and overrides `context` if a prediction reads other rows than its own.
    Its `fit` starts from `prepare`. For a network that is trained by gradient descent, extend `NeuralEncoder`.
    """

    absent: Literal["mean", "zero"] | None = Field(
        None,
        description="What a feature counts as where it has no row. The default is `zero` if nothing is presented "
        "during a tenth or more of the rows, and `mean` otherwise.",
    )

    def sized(self, size: DataSize) -> Self:
        # With the mean in their place, a model could not tell the pauses of an event design from its stimuli.
        return super().sized(size).with_defaults(absent="zero" if size.rest >= MUCH_REST else "mean")

    def context(self) -> Context:
        """Return how many rows of features before and after its own a predicted row reads."""
        return Context(0, 0)

    def network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        """Return a module that is called with features and subjects, and gives (batch, rows, targets).

        The features are (batch, before + rows + after, summed widths), and the subjects' numbers are (batch,). `widths`
        are those of the features after PCA, in the order of their columns.
        """
        raise NotImplementedError

    def whole_network(self, widths: Mapping[str, int], shape: Shape) -> nn.Module:
        """Return all that the encoder applies to its scaled features, which is one `network` unless it is bagged."""
        return self.network(widths, shape)

    def reach(self, spacing: float) -> float:
        return (sum(self.context()) + 1) * spacing

    def build(self, shape: Shape) -> Encoder:
        inputs = Inputs(shape.features, self.pca, self.absent == "zero", self.always_rotates)
        return Encoder(inputs, self.whole_network(inputs.widths, shape), self.context(), shape.targets)

    def prepare(self, data: TrainingData, device: torch.device) -> tuple[Encoder, Timeline]:
        """Return a new encoder whose scaling and PCA are fitted, with the timeline of its training features."""
        encoder = self.build(data.shape).to(device)
        encoder.inputs.fit(data)
        encoder.usable[:] = torch.from_numpy(data.usable.any(axis=0))
        return encoder, Timeline.of(encoder, data)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The training runs' scaled features end to end, with absent rows between them so that no lag crosses a border."""

    values: torch.Tensor  # (slots, summed widths)
    slots: torch.Tensor  # of each training row; runs that present the same stimuli share theirs

    @staticmethod
    def of(encoder: Encoder, data: TrainingData) -> Timeline:
        """Lay out the data's features, as the encoder scales them."""
        margin = 2 * sum(encoder.context)
        firsts: dict[tuple[Samples, bytes], int] = {}
        slots, end = [], margin
        for run in data.runs:
            key = (run.samples, run.hidden.tobytes())
            if key not in firsts:
                firsts[key], end = end, end + len(run) + margin
            slots.append(firsts[key] + np.flatnonzero(data.partition.train[run.rows]))
        values = encoder.inputs.absent_row().repeat(end, 1)
        for (samples, test), first in firsts.items():
            seen = torch.from_numpy(~np.frombuffer(test, bool))  # not even as context may a test row shape the fit
            present = {name: mask & seen for name, mask in samples.present.items()}
            values[first : first + len(seen)] = encoder.inputs(samples.features, present)
        return Timeline(values, torch.from_numpy(np.concatenate(slots)).to(values.device))
