"""The base class of every model, and the records that it is given."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt
from torch import nn

from boldcast.evaluation.partition import Partition
from boldcast.models.checkpoints import Checkpoints
from boldcast.models.data import DataSize, Shape, TrainingData
from boldcast.models.process_group import ProcessGroup
from boldcast.options import Names, Plugin
from boldcast.work import Curve, SaveRequests

Subjects = Annotated[
    Literal["each", "pooled", "auto"],
    Field(
        description="Fits one model for `each` subject, or one `pooled` model for all. `auto` pools subjects who have "
        "the same stimuli, TR and targets, up to 50,000 targets over all of them."
    ),
]


def of_feature[Value](option: Value | Mapping[str, Value], feature: str, default: Value) -> Value:
    """Return one feature's value of an option that is given either for all features or for each by name."""
    return option.get(feature, default) if isinstance(option, Mapping) else option


class Dimensions(NamedTuple):
    """The sizes of one fit, from which a model works out its cost."""

    rows: int  # for training
    inputs: int  # the features' summed widths, after PCA
    targets: int
    heads: int  # the shared one, and one for each subject of a pooled encoder


class Cost(NamedTuple):
    """An estimate of the time and memory that one fit takes."""

    seconds: float = math.inf  # on two cores
    weights: float = 0
    values: float = 0  # held in memory at once, besides the features


@dataclass
class FitContext:
    """The device, seed, checkpoint and workers of one fit. It also collects the fit's learning curve and notes."""

    device: torch.device
    seed: int = 0
    checkpoint: Path | None = None
    group: ProcessGroup = field(default_factory=ProcessGroup)
    on_epoch: Callable[[Curve, bool], None] | None = None  # gets the curve so far, and whether that is all of it
    curve: Curve = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    save_requests: SaveRequests = field(default_factory=SaveRequests)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)  # shared with its parts

    def part(self, name: int | str) -> FitContext:
        """Return the context of a further training within the same fit, with a checkpoint and curve of its own."""
        checkpoint = self.checkpoint and self.checkpoint.with_stem(f"{self.checkpoint.stem}-{name}")
        return replace(self, checkpoint=checkpoint, curve=[], notes=[], on_epoch=None)


class Model(Plugin):
    """A model's options, with the code that builds and fits its module.

    A subclass implements `build`, `fit` and `reach`. It may override `sized` for defaults that follow from the data,
    and `cost` so that its small fits can run without Ray. Most models extend `NeuralEncoder` or `ContrastiveDecoder`,
    which implement all of these.
    """

    features: Annotated[Names, Field(min_length=1)] | None = Field(
        None, description="The features of the job that the model uses. By default it uses all of them."
    )
    pca: PositiveInt | dict[str, PositiveInt] | None = Field(
        None, description="The number of principal components to keep, for all features or for each by name."
    )
    subjects: Subjects = "each"

    is_closed_form: ClassVar[bool] = False  # solved without gradient descent, so that the seed does not matter
    always_rotates: ClassVar[bool] = False  # even a feature that `pca` keeps whole comes as ordered components
    per_feature: ClassVar[tuple[str, ...]] = ("pca",)  # the options that may be given by feature name

    def sized(self, size: DataSize) -> Self:
        """Return these options with the defaults that depend on the data filled in. An override calls its base."""
        return self

    def reach(self, spacing: float) -> float:
        """Return the seconds that one prediction draws on, if rows are `spacing` seconds apart."""
        raise NotImplementedError

    def cost(self, dimensions: Dimensions) -> Cost:
        """Estimate what a fit of these dimensions takes. Unless its seconds are known to be few, it runs on Ray."""
        return Cost()

    def build(self, shape: Shape) -> nn.Module:
        """Return a new module, ready to be fitted or to have its saved weights loaded."""
        raise NotImplementedError

    def blank(self, shape: Shape) -> nn.Module:
        """Return a module for saved weights to be copied into, without drawing on the caller's random numbers."""
        with torch.random.fork_rng([]):
            return self.build(shape)

    def fit(self, data: TrainingData, context: FitContext) -> nn.Module:
        """Return a module that is fitted to the data, on the context's device and in evaluation mode."""
        raise NotImplementedError

    def fit_together(self, datasets: Sequence[TrainingData], contexts: Sequence[FitContext]) -> Iterator[nn.Module]:
        """Fit datasets that differ only in their BOLD. A model overrides this to do the feature-side work once."""
        return map(self.fit, datasets, contexts, strict=True)

    @property
    def shares_work(self) -> bool:
        """Whether fits that differ only in their BOLD are quicker together than on a worker each."""
        return self.is_closed_form and type(self).fit_together is not Model.fit_together

    @property
    def needs_holdout(self) -> bool:
        """Whether the fit needs held-out rows, to choose its penalties or its last epoch by."""
        return True

    def can_choose_by(self, partition: Partition) -> bool:
        """Return whether the partition holds out the rows that this model needs, if it needs any."""
        return not self.needs_holdout or bool(partition.inner_folds if self.is_closed_form else partition.validation)

    @property
    def is_local(self) -> bool:
        """Whether an output depends only on the rows near it, so that runs can share a pass with gaps between them.

        A user's own class is not taken to be local unless it overrides this.
        """
        return self.is_builtin

    @property
    def learns_from_validation(self) -> bool:
        """Whether the validation rows are trained on. If so, an ensemble weighs it by a second fit without them."""
        return True

    def with_defaults(self, **defaults: object) -> Self:
        """Return a copy in which each of these options that is still None has the given value."""
        return self.model_copy(update={key: value for key, value in defaults.items() if getattr(self, key) is None})
