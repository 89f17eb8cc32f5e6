"""Ridge regression on lagged features, with a penalty per target."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Annotated, cast

import numpy as np
import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat
from torch import nn

from boldcast.models.data import Shape, TrainingData
from boldcast.models.encoders.encoder import Context, Encoder, EncoderModel, Lags, SubjectHeads
from boldcast.models.model import Session
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.ridge import RidgeSolver
from boldcast.options import as_list

DEFAULT_LAGS = [1, 2, 3, 4, 5]


class Ridge(EncoderModel):
    lags: Lags | dict[str, Lags] = DEFAULT_LAGS  # for all features, or for each
    alphas: Annotated[list[NonNegativeFloat], BeforeValidator(as_list), Field(min_length=1)] | None = None

    is_closed_form = True

    @property
    def needs_holdout(self) -> bool:
        return self.alphas is None or len(self.alphas) > 1

    def lags_of(self, feature: str) -> list[int]:
        return self.lags.get(feature, DEFAULT_LAGS) if isinstance(self.lags, dict) else self.lags

    @property
    def all_lags(self) -> list[int]:
        return sorted({lag for feature in self.features or [""] for lag in self.lags_of(feature)})

    def context(self) -> Context:
        return Context.of(self.all_lags)

    def network(self, widths: Mapping[str, int], shape: Shape) -> "LaggedLinear":
        kept = [np.full(width, lag in self.lags_of(name)) for lag in self.all_lags for name, width in widths.items()]
        return LaggedLinear(self.all_lags, torch.from_numpy(np.concatenate(kept)), shape)

    def fit(self, data: TrainingData, session: Session) -> Encoder:
        return next(self.fit_together([data], [session]))

    def fit_together(self, datasets: Sequence[TrainingData], sessions: Sequence[Session]) -> Iterator[Encoder]:
        first, device = datasets[0], sessions[0].device
        blank, timeline = self.prepare(first, device)
        design = Design(timeline.values, timeline.slots, self.all_lags, cast(LaggedLinear, blank.network).columns)

        def mask(rows: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(first.select(rows)).to(device)

        folds = [(mask(holdout.held), mask(holdout.rest)) for holdout in first.partition.inner_folds]
        solver = RidgeSolver(design, folds, self.alphas)
        for data, session in zip(datasets, sessions, strict=True):
            encoder = blank if data is datasets[-1] else deepcopy(blank)
            encoder.usable[:] = torch.from_numpy(data.usable.any(axis=0))
            self._fill(cast(LaggedLinear, encoder.requires_grad_(False).network).heads, solver, data, session)
            yield encoder.eval()

    def _fill(self, heads: SubjectHeads, solver: RidgeSolver, data: TrainingData, session: Session) -> None:
        blocks = [slice(at, at + solver.targets_at_once) for at in range(0, data.shape.targets, solver.targets_at_once)]
        alphas = []
        for targets in blocks:
            solution = solver.solve(_filled(data.bold(targets)))
            heads.shared.weight[targets], heads.shared.bias[targets] = solution.weights, solution.bias
            alphas.append(solution.alphas)
        self._note_edges(torch.cat(alphas).cpu()[torch.from_numpy(data.usable).any(0)], session)
        if heads.own is None:
            return
        for subject in range(data.shape.subjects):
            # A subject's own head is fitted to what the shared one leaves.
            rows = torch.from_numpy(data.subjects == subject).to(session.device)
            folds = [(held[rows], rest[rows]) for held, rest in solver.folds if held[rows].any() and rest[rows].any()]
            if solver.folds and not folds:  # the folds hold out whole subjects, so this head would serve no one
                continue
            own = RidgeSolver(solver.design.rows(rows), folds, self.alphas, solver.scalings)
            for targets in blocks:
                left = data.bold(targets, subject).to(session.device) - own.design.times(heads.shared.weight[targets])
                heads.own[subject, :, targets] = own.solve(_filled(left)).weights.T

    def _note_edges(self, alphas: torch.Tensor, session: Session) -> None:
        if self.alphas and len(self.alphas) > 2:
            for edge, word in ((min(self.alphas), "smallest"), (max(self.alphas), "largest")):
                if edge > 0 and alphas.isclose(alphas.new_tensor(edge)).float().mean() > 0.5:
                    session.notes.append(f"most targets chose the {word} of `alphas`; widen the list, or leave it out")


def _filled(bold: torch.Tensor) -> torch.Tensor:
    """With each missing value at its target's mean, where it pulls no weight either way."""
    lacking = bold.sum(0).isnan()
    part = bold[:, lacking]
    bold[:, lacking] = torch.where(part.isnan(), part.nanmean(0).nan_to_num(), part)
    return bold


class LaggedLinear(nn.Module):
    columns: torch.Tensor | None

    def __init__(self, lags: list[int], kept: torch.Tensor, shape: Shape) -> None:
        super().__init__()
        self.lags = lags
        self.register_buffer("columns", None if kept.all() else kept.nonzero()[:, 0], persistent=False)
        self.heads = SubjectHeads(int(kept.sum()), shape)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        design = Context.of(self.lags).lagged(stretch, self.lags).flatten(-2)
        return self.heads(design if self.columns is None else design[..., self.columns], subject)
