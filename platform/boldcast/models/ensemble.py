"""Ensembles of fitted models. Encoders are weighted per target by validation r, and a decoder's seeds equally."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field, PositiveFloat
from torch import nn

from boldcast.models.data import UNSEEN, Features, Shape
from boldcast.models.decoders.decoder import Decoder
from boldcast.models.model import Model
from boldcast.options import Names


class Ensemble(Model):
    """A model that combines finished fits. It is made by `combine` or `join_decoders`, and has no `fit`."""

    members: Names = Field(
        min_length=1, description="The other models of the job that are combined, with all their seeds."
    )
    temperature: PositiveFloat = Field(
        0.1, description="The temperature of the softmax over validation r that weighs the members."
    )
    fitted: list[dict[str, Any]] = Field(
        default_factory=list, description="The options of each member. The plan fills this in, so leave it out."
    )
    renamed: list[dict[str, str]] = Field(
        default_factory=list,
        description="The new names of the features that a member has its own form of. The plan fills this in, so "
        "leave it out.",
    )

    is_closed_form = True

    @property
    def models(self) -> list[Model]:
        """The members' models, parsed from `fitted`."""
        from boldcast.models.kinds import parse_model

        return [parse_model(options, "member") for options in self.fitted]

    @property
    def _renamings(self) -> list[dict[str, str]]:
        return self.renamed or [{} for _ in self.fitted]

    @property
    def is_local(self) -> bool:
        return all(model.is_local for model in self.models)

    def reach(self, spacing: float) -> float:
        return max(model.reach(spacing) for model in self.models)

    def build(self, shape: Shape) -> nn.Module:
        members = []
        for model, renamed in zip(self.models, self._renamings, strict=True):
            widths = {name: shape.features[renamed.get(name, name)] for name in model.features or ()}
            members.append(model.build(replace(shape, features=widths)))
        return join_decoders(members) if isinstance(members[0], Decoder) else Blend(members, shape, self._renamings)

    def combine(self, members: Sequence[nn.Module], shape: Shape, r: torch.Tensor) -> Blend:
        """Weigh encoders by their validation `r`, which is (subjects, members, targets) and NaN where unscored."""
        blend = Blend(members, shape, self._renamings)
        overall = r.nanmean(0)
        r = torch.cat([torch.where(r.isnan(), overall, r), overall[None]])
        blend.weights[:] = torch.softmax(r.nan_to_num() / self.temperature, dim=1)
        return blend.eval()


class Blend(nn.Module):
    """The weighted sum of several encoders' predictions. It is called as an `Encoder` is."""

    weights: torch.Tensor  # (subjects + 1, members, targets); the last is for an unseen subject

    def __init__(self, members: Sequence[nn.Module], shape: Shape, renamed: Sequence[Mapping[str, str]]) -> None:
        super().__init__()
        self.renamed = renamed
        self.members = nn.ModuleList(members)
        self.register_buffer("weights", torch.zeros(shape.subjects + 1, len(members), shape.targets))

    def forward(self, features: Features, present: Features, subject: int = UNSEEN) -> torch.Tensor:
        predictions = []
        for member, renamed in zip(self.members, self.renamed, strict=True):
            own = (
                {**given, **{name: given[other] for name, other in renamed.items()}} for given in (features, present)
            )
            predictions.append(member(*own, subject))
        return (self.weights[subject][:, None] * torch.stack(predictions)).sum(0)


def join_decoders(members: Sequence[nn.Module]) -> nn.Module:
    """Combine the seeds of one decoder, by giving the first all their networks. They differ in nothing else."""
    members[0].network = MeanDirection([member.get_submodule("network") for member in members])
    return members[0].eval()


class MeanDirection(nn.ModuleList):
    """Averages the outputs of several decoder networks, each at unit length."""

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return torch.stack([nn.functional.normalize(network(frames), dim=-1) for network in self]).mean(0)
