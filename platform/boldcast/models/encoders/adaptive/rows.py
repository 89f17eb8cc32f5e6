"""The training rows of one fit, read in pieces that fit in memory."""

import math
from collections.abc import Callable

import numpy as np
import torch

from boldcast.models.data import TrainingData
from boldcast.models.encoders.encoder import Encoder, Timeline
from boldcast.models.scaling import column_moments

FEWEST_TARGETS, MOST_TARGETS = 64, 1024  # in one block
BLOCK_VALUES = 2**27
ROWS_AT_ONCE = 2048
SAMPLED_ROWS = 2**14


class TrainingRows:
    """Gives the rows' standardised BOLD in blocks of neighbouring targets, and functions of their features."""

    def __init__(self, data: TrainingData, encoder: Encoder, timeline: Timeline) -> None:
        self.data, self.encoder, self.timeline = data, encoder, timeline
        # Consecutive only within a run, even where runs share their slots.
        self.clock = timeline.slots + len(timeline.values) * torch.from_numpy(data.run_numbers).to(timeline.slots)
        targets = data.shape.targets
        count = math.ceil(targets / np.clip(BLOCK_VALUES // len(self.clock), FEWEST_TARGETS, MOST_TARGETS))
        size = math.ceil(targets / count)
        self.blocks = [slice(first, first + size) for first in range(0, targets, size)]
        self.sample = slice(None, None, count) if count > 1 else self.blocks[0]  # a block that spans the whole brain

    def bold(self, targets: slice, subject: int | None = None) -> torch.Tensor:
        """Return z-scored (rows, targets). Everyone's must be read before one subject's, since that sets the scale."""
        mean, scale = self.encoder.target_mean, self.encoder.target_scale
        bold = self.data.bold(targets, subject).to(mean)
        if subject is None:
            mean[targets], spread = column_moments(bold)
            scale[targets] = torch.where(spread > 0, spread, 1)
        return bold.sub_(mean[targets]).div_(scale[targets]).nan_to_num_()

    def some_features(self) -> torch.Tensor:
        """Return the scaled features of evenly spaced rows, as (rows, summed widths)."""
        slots = self.timeline.slots.unique()
        return self.timeline.values[slots[:: len(slots) // SAMPLED_ROWS + 1]]

    def stretches(self) -> list[torch.Tensor]:
        """Return the timeline in stretches of (before + rows + after, summed widths), whose rows follow each other."""
        values, context = self.timeline.values, sum(self.encoder.context)
        return [values[at : at + ROWS_AT_ONCE + context] for at in range(0, len(values) - context, ROWS_AT_ONCE)]

    def centred(self, columns: Callable[[torch.Tensor], torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Apply a function to each stretch. Return the (slots, columns) less their training mean, and that mean."""
        parts = map(columns, self.stretches())
        first, slots = next(parts), len(self.timeline.values)
        values = first.new_zeros(slots, first.shape[1])
        before, after = self.encoder.context
        places = values[before : slots - after].split(ROWS_AT_ONCE)
        places[0][:] = first
        for place, part in zip(places[1:], parts, strict=True):
            place[:] = part
        mean = torch.bincount(self.timeline.slots, minlength=slots).to(values) @ values / len(self.clock)
        return values.sub_(mean), mean
