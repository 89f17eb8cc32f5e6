"""What every kind of model implements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field, PositiveInt
from torch import nn

from boldcast.models.data import Shape, TrainingData
from boldcast.options import Plugin, as_list


@dataclass(frozen=True)
class Amount:
    """How much data a fit has, before it is split. Options that are left unset follow from it."""

    rows: int  # over all of the fit's subjects
    subjects: int
    spacing: float


@dataclass
class Session:
    """Where one fit runs, and what it has to tell."""

    device: torch.device
    seed: int = 0
    checkpoint: Path | None = None
    curve: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Model(Plugin):
    """A model's options and code."""

    features: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)] | None = None  # all by default
    pca: PositiveInt | dict[str, PositiveInt] | None = None  # components of each feature
    subjects: Literal["each", "pooled"] = "each"

    is_closed_form: ClassVar[bool] = False

    def sized(self, amount: Amount) -> Self:
        """These options with every default that depends on the data filled in."""
        return self

    def reach(self, spacing: float) -> float:
        """Seconds between the first and last rows that one prediction draws on."""
        raise NotImplementedError

    def build(self, shape: Shape) -> nn.Module:
        """The module, before fitting or before its saved weights are loaded."""
        raise NotImplementedError

    def fit(self, data: TrainingData, session: Session) -> nn.Module:
        raise NotImplementedError

    def fit_together(self, datasets: Sequence[TrainingData], sessions: Sequence[Session]) -> Iterator[nn.Module]:
        """Fit datasets that differ only in their BOLD. A model overrides this to do the feature-side work once."""
        return map(self.fit, datasets, sessions)

    @property
    def needs_holdout(self) -> bool:
        return True

    def with_defaults(self, **defaults: object) -> Self:
        return self.model_copy(update={key: value for key, value in defaults.items() if getattr(self, key) is None})
