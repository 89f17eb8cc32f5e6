"""The recommended decoder, which inverts the recommended encoder by Bayes' rule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self, cast

import numpy as np
import torch
from pydantic import Field, PositiveInt

from boldcast.devices import full_precision, product
from boldcast.models.data import DataSize, TrainingData
from boldcast.models.decoders.decoder import Decoder, DecoderModel, Examples, Frames, Pairs
from boldcast.models.decoders.likelihood import BoldSide, SegmentSide
from boldcast.models.encoders.adaptive.model import MOST_COLUMNS, AdaptiveRidge
from boldcast.models.encoders.encoder import Encoder
from boldcast.models.model import Cost, Dimensions, FitContext
from boldcast.models.scaling import principal_axes
from boldcast.models.solvers.discriminant import Moments, discriminant

WINDOW_SECONDS = 20
MOST_FRAMES, MOST_BOLD_COMPONENTS = 63, 256
WINDOW_VALUES = 2400  # frames × components of BOLD
MOST_FEATURE_COMPONENTS, ROWS_A_COMPONENT = 512, 8
MEASURED_SHARE = 0.15  # of the regression's outputs; it corrects what the encoder has wrong
AXIS_ROWS = 4096
SAMPLES_AT_ONCE = 2048


class InvertedEncoder(DecoderModel):
    """A closed-form decoder that ranks segments by how likely they make the BOLD."""

    frames: Frames = 11
    width: PositiveInt = Field(
        128, le=WINDOW_VALUES, description="The number of dimensions in which BOLD and segments are compared."
    )
    nonlinear: bool = Field(
        True, description="Adds nonlinear functions of the features. Without them, the model is linear."
    )

    is_closed_form = True
    always_rotates = True

    def sized(self, size: DataSize) -> Self:
        pca = int(np.clip(3600 * size.hours / size.spacing / ROWS_A_COMPONENT, 16, MOST_FEATURE_COMPONENTS))
        frames = min(MOST_FRAMES, 2 * round(WINDOW_SECONDS / 2 / size.spacing) + 1)
        update = {} if "frames" in self.model_fields_set else {"frames": frames}
        # Where steps are rows, this offset puts the frames on rows too. Interpolating between them would blur them.
        offset = ((super().sized(size).offset or 0) // size.spacing + 0.5) * size.spacing
        return self.with_defaults(pca=pca, offset=offset).model_copy(update=update)

    def cost(self, dimensions: Dimensions) -> Cost:
        columns = min(MOST_COLUMNS, dimensions.rows)
        seconds, _, values = AdaptiveRidge(kind="encoder", columns=columns).cost(dimensions)
        weights = (dimensions.targets + self.frames * self.width) * self._components(dimensions.targets)
        return Cost(2 * seconds, weights, values + dimensions.rows * (dimensions.targets + 3 * dimensions.inputs))

    def _components(self, targets: int) -> int:
        return min(targets, WINDOW_VALUES // self.frames, MOST_BOLD_COMPONENTS)

    def network(self, inputs: int, outputs: int) -> BoldSide:
        return BoldSide(inputs, self._components(inputs), self.frames, self.width)

    def segment_map(self, widths: Sequence[int]) -> SegmentSide:
        return SegmentSide(widths, self.nonlinear, self.width)

    @torch.no_grad()
    @full_precision()
    def fit(self, data: TrainingData, context: FitContext) -> Decoder:
        data = data if self.training_share == 1 else data.keeping(self.used(data.partition.train))
        by_rows = data.for_group_encoder()
        encoder = AdaptiveRidge(kind="encoder", nonlinear=self.nonlinear).sized(data.size).fit(by_rows, context)
        decoder, examples = self.prepare(data, context.device)
        bold_side, segment_side = cast(BoldSide, decoder.network), cast(SegmentSide, decoder.segment_map)
        bold_side.axes[:] = _axes(examples.bold, _predictions(encoder, decoder, by_rows), bold_side.axes.shape[1])
        predicted = torch.cat([product(run, bold_side.axes) for run in _predictions(encoder, decoder, by_rows)])
        examples = Examples(decoder, data, product(examples.bold, bold_side.axes))
        pairs = examples.pairs(data.partition.train, decoder.inputs)
        segment_side.bands.fit(pairs.embeddings)
        pairs = replace(pairs, embeddings=segment_side.bands(pairs.embeddings))
        readout, weights = discriminant(self._moments(pairs, predicted), self.frames, self.width)
        bold_side.readout[:, : readout.shape[1]] = readout
        segment_side.set_weights(weights, pairs.embeddings)
        return decoder.eval()

    def _moments(self, pairs: Pairs, predicted: torch.Tensor) -> Moments:
        """Pair the segments with windows of the encoder's (rows, components) prediction, which lacks BOLD's noise."""
        measured, bands = pairs.recording, pairs.embeddings
        denoised = replace(measured, bold=predicted.lerp(measured.bold, MEASURED_SHARE))
        size = self.frames * predicted.shape[1]
        windows, cross = bands.new_zeros(size, size), bands.new_zeros(bands.shape[1], size)
        for centres, part in zip(pairs.centres.split(SAMPLES_AT_ONCE), bands.split(SAMPLES_AT_ONCE), strict=True):
            frames = measured.frames(centres, self.frames).flatten(1)
            windows += product(frames.T, frames)
            cross += product(part.T, denoised.frames(centres, self.frames).flatten(1))
        count, distinct = len(bands), len(np.unique(pairs.segments, axis=0))
        return Moments(product(bands.T, bands) / count, cross / count, windows / count, distinct)


def _predictions(encoder: Encoder, decoder: Decoder, data: TrainingData) -> Iterator[torch.Tensor]:
    """Yield the standardised (training rows, targets) that the encoder predicts for each run."""
    for run in data.runs:
        present = {name: mask & torch.from_numpy(~run.hidden) for name, mask in run.samples.present.items()}
        yield decoder.standardise(encoder(run.samples.features, present)[data.partition.train[run.rows]])


def _axes(measured: torch.Tensor, predicted: Iterator[torch.Tensor], count: int) -> torch.Tensor:
    """Return the (targets, count) directions that hold most of the signal, and of the noise that can cancel others'."""
    step = len(measured) // AXIS_ROWS + 1
    sides = measured[::step], torch.cat([run[::step].clone() for run in predicted])
    return principal_axes([side / side.norm().clamp(min=1e-20) for side in sides], measured.shape[1], count)[1]
