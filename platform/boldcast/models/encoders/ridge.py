"""Ridge regression on lagged features, with a penalty per target."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import cast

import numpy as np
import torch
from pydantic import Field
from torch import nn

from boldcast.models.data import Shape, TrainingData
from boldcast.models.encoders.encoder import Context, Encoder, EncoderModel, Lags, SubjectHeads
from boldcast.models.model import Cost, Dimensions, FitContext, of_feature
from boldcast.models.solvers.cost import ridge_cost
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.ridge import Alphas, RidgeSolver, band_shares

DEFAULT_LAGS = [1, 2, 3, 4, 5]


class Ridge(EncoderModel):
    """An encoder that is linear in the lagged features, and is solved in closed form."""

    lags: Lags | dict[str, Lags] = Field(
        DEFAULT_LAGS,
        description="Lag k gives each row of BOLD the features of k rows earlier. Give one list for all features, or "
        "one for each by name.",
    )
    alphas: Alphas | None = Field(
        None,
        description="The penalties that each target chooses among; `[0]` is least squares. The default is 1 to 10⁶, "
        "widened for a target that chooses either end.",
    )
    banded: bool = Field(False, description="Lets each target also choose how strongly each feature is penalised.")
    band_candidates: int = Field(
        20, ge=1, le=1000, description="The number of sets of relative penalties that `banded` tries."
    )

    is_closed_form = True
    per_feature = ("pca", "lags")

    @property
    def needs_holdout(self) -> bool:
        return self.banded or self.alphas is None or len(self.alphas) > 1

    def lags_of(self, feature: str) -> list[int]:
        """Return the lags of one feature."""
        return of_feature(self.lags, feature, DEFAULT_LAGS)

    @property
    def all_lags(self) -> list[int]:
        """The lags that any of the features takes, in order."""
        return sorted({lag for feature in self.features or [""] for lag in self.lags_of(feature)})

    def context(self) -> Context:
        return Context.of(self.all_lags)

    def cost(self, dimensions: Dimensions) -> Cost:
        rows, inputs, targets, heads = dimensions
        return ridge_cost(rows, inputs * len(self.all_lags), targets, self.band_candidates if self.banded else 1, heads)

    def network(self, widths: Mapping[str, int], shape: Shape) -> LaggedLinear:
        return LaggedLinear(self.all_lags, self._bands(widths) >= 0, shape)

    def _bands(self, widths: Mapping[str, int]) -> torch.Tensor:
        """Return the feature's number for each lag and column, or −1 where the feature does not take that lag."""
        numbers = [n if lag in self.lags_of(name) else -1 for lag in self.all_lags for n, name in enumerate(widths)]
        return torch.from_numpy(np.repeat(numbers, list(widths.values()) * len(self.all_lags)))

    def fit(self, data: TrainingData, context: FitContext) -> Encoder:
        return next(self.fit_together([data], [context]))

    def fit_together(self, datasets: Sequence[TrainingData], contexts: Sequence[FitContext]) -> Iterator[Encoder]:
        first, device = datasets[0], contexts[0].device
        blank, timeline = self.prepare(first, device)
        design = Design(timeline.values, timeline.slots, self.all_lags, cast(LaggedLinear, blank.network).columns)
        solvers = _Solvers(design, first, self.alphas, self._scalings(blank.inputs.widths))
        for data, context in zip(datasets, contexts, strict=True):
            encoder = blank if data is datasets[-1] else deepcopy(blank)
            encoder.usable[:] = torch.from_numpy(data.usable.any(axis=0))
            heads = cast(LaggedLinear, encoder.requires_grad_(False).network).heads
            self._note_edges(solvers.fill_shared(heads, data)[encoder.usable], context)
            solvers.fill_own(heads, data)
            if data is datasets[-1]:
                del solvers  # with thousands of columns it holds gigabytes, which scoring and saving need
            yield encoder.eval()

    def _scalings(self, widths: Mapping[str, int]) -> torch.Tensor | None:
        if not self.banded or len(widths) == 1:
            return None
        bands = self._bands(widths)
        return band_shares(len(widths), self.band_candidates)[:, bands[bands >= 0]].sqrt()

    def _note_edges(self, alphas: torch.Tensor, context: FitContext) -> None:
        if self.alphas and len(self.alphas) > 2:
            for edge, word in ((min(self.alphas), "smallest"), (max(self.alphas), "largest")):
                if edge > 0 and alphas.isclose(alphas.new_tensor(edge)).float().mean() > 0.5:
                    context.notes.append(f"most targets chose the {word} of `alphas`; widen the list, or leave it out")


class _Solvers:
    """The shared head is fitted to all subjects, and each subject's own head to what that leaves."""

    def __init__(
        self, design: Design, data: TrainingData, alphas: Alphas | None, scalings: torch.Tensor | None
    ) -> None:
        self.design, self.alphas, self.scalings = design, alphas, scalings
        self.subjects = torch.from_numpy(data.subjects).to(design.slots)
        folds = [[data.select(fold.held), data.select(fold.rest)] for fold in data.partition.inner_folds]
        self.folds = torch.from_numpy(np.array(folds, bool).reshape(-1, 2, len(self.subjects))).to(design.slots.device)
        rows = [self.subjects == subject for subject in range(len(data.usable))]
        # Subjects who saw the same stimuli at the same times are one problem: their mean gives the shared head.
        self.in_step = all(
            design.slots[own].equal(design.slots[rows[0]]) and self.folds[..., own].equal(self.folds[..., rows[0]])
            for own in rows
        )
        self.shared = self._solver(rows[0] if self.in_step else self.subjects >= 0)

    def _solver(self, rows: torch.Tensor) -> RidgeSolver:
        folds = [(held, rest) for held, rest in self.folds[..., rows] if held.any() and rest.any()]
        return RidgeSolver(self.design.rows(rows), folds, self.alphas, self.scalings)

    def _blocks(self, data: TrainingData) -> list[slice]:
        size = self.shared.outputs_at_once // (len(data.usable) if self.in_step else 1) + 1
        return [slice(first, first + size) for first in range(0, data.shape.targets, size)]

    def fill_shared(self, heads: SubjectHeads, data: TrainingData) -> torch.Tensor:
        """Fit the shared head, and return the (targets,) penalties that were chosen."""
        alphas = []
        for targets in self._blocks(data):
            bold = data.bold(targets)
            if self.in_step and len(data.usable) > 1:
                bold = bold.unflatten(0, (len(data.usable), -1)).nanmean(0)
            heads.shared.weight[targets], heads.shared.bias[targets], chosen, _ = self.shared.solve(_filled(bold))
            alphas.append(chosen)
        return torch.cat(alphas)

    def fill_own(self, heads: SubjectHeads, data: TrainingData) -> None:
        """Fit each subject's own head to the residuals of the shared one."""
        if heads.own is None:
            return
        for subject in self.subjects.unique().tolist():
            solver = self.shared if self.in_step else self._solver(self.subjects == subject)
            if self.shared.folds and not solver.folds:  # too little to choose a penalty by
                continue
            for targets in self._blocks(data):
                left = data.bold(targets, subject).to(heads.own) - solver.design.times(heads.shared.weight[targets])
                heads.own[subject, :, targets] = solver.solve(_filled(left)).weights.T


def _filled(bold: torch.Tensor) -> torch.Tensor:
    """Replace each NaN of (rows, targets) by its target's mean, where it pulls no weight either way."""
    lacking = bold.sum(0).isnan()
    part = bold[:, lacking]
    bold[:, lacking] = torch.where(part.isnan(), part.nanmean(0).nan_to_num(), part)
    return bold


class LaggedLinear(nn.Module):
    """Linear heads on the lagged features. `kept` is a (lags × summed widths,) mask of the columns to use."""

    columns: torch.Tensor | None

    def __init__(self, lags: list[int], kept: torch.Tensor, shape: Shape) -> None:
        super().__init__()
        self.lags = lags
        self.register_buffer("columns", None if kept.all() else kept.nonzero()[:, 0], persistent=False)
        self.heads = SubjectHeads(int(kept.sum()), shape)

    def forward(self, stretch: torch.Tensor, subject: torch.Tensor) -> torch.Tensor:
        design = Context.of(self.lags).lagged(stretch, self.lags).flatten(-2)
        return self.heads(design if self.columns is None else design[..., self.columns], subject)
