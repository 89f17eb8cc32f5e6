"""Ridge regression from the centre frame to the segment's embedding."""

import torch
from pydantic import Field
from torch import nn

from boldcast.models.data import TrainingData
from boldcast.models.decoders.decoder import SAMPLES_AT_ONCE, Decoder, DecoderModel, Frames, JoinedFrames
from boldcast.models.model import Cost, Dimensions, FitContext
from boldcast.models.solvers.cost import ridge_cost
from boldcast.models.solvers.design import Design
from boldcast.models.solvers.ridge import Alphas, RidgeSolver


class RidgeDecoder(DecoderModel):
    """A decoder that is linear in its frames, with a penalty for each column of the embedding."""

    frames: Frames = 1
    alphas: Alphas | None = Field(
        None,
        description="The penalties that each column of the embedding chooses among. The default is 1 to 10⁶, widened "
        "for a column that chooses either end.",
    )

    is_closed_form = True

    @property
    def needs_holdout(self) -> bool:
        return self.alphas is None or len(self.alphas) > 1

    def cost(self, dimensions: Dimensions) -> Cost:
        cost = ridge_cost(dimensions.rows, columns := self.frames * dimensions.targets, dimensions.inputs)
        return cost._replace(values=cost.values + 2 * dimensions.rows * columns)

    def network(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(JoinedFrames(self.frames), nn.Linear(self.frames * inputs, outputs))

    @torch.no_grad()
    def fit(self, data: TrainingData, context: FitContext) -> Decoder:
        decoder, examples = self.prepare(data, context.device)
        pairs = examples.pairs(self.used(data.partition.train))
        frames = pairs.embeddings.new_empty(len(pairs.centres), self.frames * data.shape.targets)
        for part, centres in zip(frames.split(SAMPLES_AT_ONCE), pairs.centres.split(SAMPLES_AT_ONCE), strict=True):
            part[:] = pairs.recording.frames(centres, self.frames).flatten(1)
        masks = [(fold.held[pairs.rows], fold.rest[pairs.rows]) for fold in data.partition.inner_folds]
        folds = [
            (torch.from_numpy(held).to(context.device), torch.from_numpy(rest).to(context.device))
            for held, rest in masks
            if held.any() and rest.any()
        ]
        solver = RidgeSolver(Design(frames, torch.arange(len(frames), device=context.device)), folds, self.alphas)
        weight, bias = decoder.network.parameters()
        for outputs in torch.arange(len(bias)).split(solver.outputs_at_once):
            weight[outputs], bias[outputs], _, _ = solver.solve(pairs.embeddings[:, outputs])
        return decoder.eval()
