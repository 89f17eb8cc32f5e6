"""Ridge regression whose prior over lags, features and targets is learnt from the training rows."""

import math
from collections.abc import Mapping
from typing import Self, cast

import numpy as np
import torch
from pydantic import Field, PositiveInt

from boldcast.devices import full_precision
from boldcast.models.data import DataSize, Shape, TrainingData
from boldcast.models.encoders.adaptive.filters import choose_columns, learn_filters
from boldcast.models.encoders.adaptive.heads import fit_heads
from boldcast.models.encoders.adaptive.network import FilterBank
from boldcast.models.encoders.adaptive.rows import TrainingRows
from boldcast.models.encoders.encoder import Context, Encoder, EncoderModel
from boldcast.models.model import Cost, Dimensions, FitContext, Subjects
from boldcast.models.solvers.cost import ridge_cost
from boldcast.models.solvers.response_prior import EARLIEST, LATEST, TimeBasis

DRIFT_SECONDS = 80.0  # to each side; about what the usual high-pass filters of fMRI average over
DRIFT_SHARE = 1 / 40  # of the study at most, since a split in time leaves gaps of this length
FEWEST_COMPONENTS, MOST_COMPONENTS = 16, 512
FEWEST_COLUMNS, MOST_COLUMNS = 256, 2500
ROWS_A_COLUMN = 2
MOST_LAGS = 1000
PILOT_SECONDS = 0.5


class AdaptiveRidge(EncoderModel):
    """A closed-form encoder that finds the response's delay and shape, the features' weights and what targets share."""

    subjects: Subjects = "auto"
    before: int | None = Field(
        None, ge=1, le=MOST_LAGS, description="How many rows of features before a predicted row it can draw on."
    )
    after: int | None = Field(
        None, ge=0, le=MOST_LAGS, description="How many rows of features after a predicted row it can draw on."
    )
    nonlinear: bool = Field(
        True, description="Adds nonlinear functions of the features. Without them, the model is linear."
    )
    columns: PositiveInt | None = Field(
        None,
        le=20_000,
        description="The most filtered columns that the regression keeps. The default is half the number of "
        "distinct rows, from 256 to 2,500.",
    )

    is_closed_form = True
    always_rotates = True

    def sized(self, size: DataSize) -> Self:
        seconds = 3600 * size.hours
        drift = min(DRIFT_SECONDS, DRIFT_SHARE * seconds)
        before, after = (min(MOST_LAGS, math.ceil(max(side, drift) / size.spacing)) for side in (LATEST, -EARLIEST))
        supported = round(seconds / size.spacing / ROWS_A_COLUMN)
        columns = int(np.clip(supported, FEWEST_COLUMNS, MOST_COLUMNS))
        pca = int(np.clip(supported, FEWEST_COMPONENTS, MOST_COMPONENTS))
        return super().sized(size).with_defaults(before=before, after=after, columns=columns, pca=pca)

    def context(self) -> Context:
        assert self.before is not None and self.after is not None
        return Context(self.before, self.after)

    def reach(self, spacing: float) -> float:
        return (max(self.context()) + 1) * spacing

    def cost(self, dimensions: Dimensions) -> Cost:
        assert self.columns
        rows, _, targets, heads = dimensions
        cost = ridge_cost(rows, self.columns, targets, solves=3, heads=heads)
        return cost._replace(seconds=PILOT_SECONDS + cost.seconds, values=cost.values + 2 * rows / heads * self.columns)

    def network(self, widths: Mapping[str, int], shape: Shape) -> FilterBank:
        assert self.columns
        return FilterBank(list(widths.values()), self.nonlinear, sum(self.context()) + 1, self.columns, shape)

    @torch.no_grad()
    @full_precision()
    def fit(self, data: TrainingData, context: FitContext) -> Encoder:
        encoder, timeline = self.prepare(data, context.device)
        network, rows = cast(FilterBank, encoder.requires_grad_(False).network), TrainingRows(data, encoder, timeline)
        network.bands.fit(rows.some_features())
        whitening = learn_filters(network, rows, TimeBasis.of(*self.context(), data.spacing))
        choose_columns(network, rows)
        values, mean = rows.centred(network.design)
        design = whitening.design(values, timeline.slots)
        del values  # a long study's take gigabytes
        fit_heads(network.heads, rows, whitening, design)
        network.centre[:] = mean
        return encoder.eval()
