"""What every kind of model implements."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self, TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import nn

from boldcast.evaluation.partition import Partition
from boldcast.models.data import Shape, TrainingData
from boldcast.models.process_group import ProcessGroup
from boldcast.options import Names, Plugin
from boldcast.work import Curve

SMALL_STUDY_HOURS = 3
LARGE_STUDY_HOURS = 20

Value = TypeVar("Value")


def of_feature(option: Value | Mapping[str, Value], feature: str, default: Value) -> Value:
    """An option that is given for all features, or for each by name."""
    return option.get(feature, default) if isinstance(option, Mapping) else option


@dataclass(frozen=True)
class DataSize:
    """How much data a fit has, before it is split. Options that are left unset follow from it."""

    rows: int  # over all of the fit's subjects
    spacing: float
    hours: float  # of distinct stimuli; more subjects who see the same ones lower the noise, but teach no more features
    span: float = 0.0  # seconds of stimulus that one row of the features describes, on average
    rest: float = 0.0  # the share of the rows during which nothing is presented

    @property
    def is_small(self) -> bool:
        return self.hours < SMALL_STUDY_HOURS

    @property
    def is_large(self) -> bool:
        return self.hours >= LARGE_STUDY_HOURS

    @property
    def components(self) -> int:
        """How many principal components of a feature this much data can support."""
        return max(16, round(1.5 * (self.hours * 3600 / self.spacing) ** 0.5))


class Dimensions(NamedTuple):
    """The sizes of one fit, from which a model works out its cost."""

    rows: int  # for training
    inputs: int  # the features' summed widths, after PCA
    targets: int
    heads: int  # the shared one, and one for each subject of a pooled encoder


class Cost(NamedTuple):
    """Roughly what one fit takes."""

    seconds: float = math.inf  # on two cores
    weights: float = 0
    values: float = 0  # held in memory at once, besides the features


@dataclass
class FitContext:
    """Where one fit runs, and what it has to tell."""

    device: torch.device
    seed: int = 0
    checkpoint: Path | None = None
    group: ProcessGroup = field(default_factory=ProcessGroup)
    on_epoch: Callable[[Curve, bool], None] | None = None  # gets the curve so far, and whether that is all of it
    curve: Curve = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def part(self, name: int | str) -> "FitContext":
        """The context of a further training within the same fit."""
        checkpoint = self.checkpoint and self.checkpoint.with_stem(f"{self.checkpoint.stem}-{name}")
        return replace(self, checkpoint=checkpoint, curve=[], notes=[], on_epoch=None)


class Model(Plugin):
    """A model's options and code."""

    features: Annotated[Names, Field(min_length=1)] | None = None  # all by default
    pca: PositiveInt | dict[str, PositiveInt] | None = None  # components of each feature
    subjects: Literal["each", "pooled"] = "each"

    is_closed_form: ClassVar[bool] = False
    per_feature: ClassVar[tuple[str, ...]] = ("pca",)  # the options that may be given by feature name

    def sized(self, size: DataSize) -> Self:
        """These options with every default that depends on the data filled in."""
        return self

    def reach(self, spacing: float) -> float:
        """Seconds between the first and last rows that one prediction draws on."""
        raise NotImplementedError

    def cost(self, dimensions: Dimensions) -> Cost:
        """What a fit of these dimensions takes. Unless its seconds are known to be few, it runs on Ray."""
        return Cost()

    def build(self, shape: Shape) -> nn.Module:
        """The module, before fitting or before its saved weights are loaded."""
        raise NotImplementedError

    def fit(self, data: TrainingData, context: FitContext) -> nn.Module:
        raise NotImplementedError

    def fit_together(self, datasets: Sequence[TrainingData], contexts: Sequence[FitContext]) -> Iterator[nn.Module]:
        """Fit datasets that differ only in their BOLD. A model overrides this to do the feature-side work once."""
        return map(self.fit, datasets, contexts)

    @property
    def needs_holdout(self) -> bool:
        return True

    def can_choose_by(self, partition: Partition) -> bool:
        """Whether it holds out the rows that this model picks its penalties or its last epoch by."""
        return not self.needs_holdout or bool(partition.inner_folds if self.is_closed_form else partition.validation)

    @property
    def is_local(self) -> bool:
        """Whether an output depends on the rows near it alone, so that runs can share a pass with gaps between them."""
        return self.is_builtin

    @property
    def learns_from_validation(self) -> bool:
        """If so, an ensemble weighs this model by a second fit that leaves those rows out."""
        return True

    def with_defaults(self, **defaults: object) -> Self:
        return self.model_copy(update={key: value for key, value in defaults.items() if getattr(self, key) is None})
