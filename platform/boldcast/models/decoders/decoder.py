"""The base class of decoders, and the module that they build, which maps BOLD and stimulus segments into one space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import nn
from torch.nn.functional import normalize

from boldcast.errors import InputError
from boldcast.models.data import DataSize, Features, Samples, Shape, TrainingData
from boldcast.models.model import Model
from boldcast.models.scaling import Inputs, column_moments
from boldcast.models.stretches import cut_stretches
from boldcast.study.haemodynamics import RESPONSE_PEAK

SAMPLES_AT_ONCE = 512
SHORTEST_DEFAULT_OFFSET = 1.0  # the best on the NOEMA paper's curves, for its 10 s windows

Frames = Annotated[int, Field(ge=1, le=63, description="The number of rows of BOLD that are read, which must be odd.")]


class DecoderModel(Model):
    """A model that predicts a stimulus segment's embedding from the frames of BOLD that follow it.

    A subclass implements `network` and `fit`, which starts from `prepare`. For a network that is trained by gradient
    descent, extend `ContrastiveDecoder`.
    """

    frames: Frames = 7
    offset: float | None = Field(
        None,
        ge=-60,
        le=60,
        description="The seconds from a segment's end to the centre frame. The default is 5 s less half the segment's "
        "span, and 1 s at least.",
    )
    scale: bool = Field(
        True,
        description="Z-scores each feature's columns before it is brought to unit length. With `pca`, they are always "
        "z-scored.",
    )
    training_share: float = Field(
        1.0, gt=0, le=1, description="The share of the training rows that is used, counted from the first."
    )

    @field_validator("frames")
    @classmethod
    def _odd(cls, frames: int) -> int:
        if frames % 2 == 0:
            raise ValueError("must be odd, so that there is a centre frame")
        return frames

    def network(self, inputs: int, outputs: int) -> nn.Module:
        """Return a module from (batch, samples + frames − 1, inputs) to (batch, samples, outputs).

        `inputs` is the number of targets in the BOLD, and `outputs` is the width of a segment's embedding.
        """
        raise NotImplementedError

    def segment_map(self, widths: Sequence[int]) -> nn.Module:
        """Return a module that embeds (segments, summed widths) scaled features. A row of zeros must stay zeros."""
        return UnitLengths(widths)

    def sized(self, size: DataSize) -> Self:
        # The response to the middle of a segment then peaks at the centre frame.
        offset = round(max(SHORTEST_DEFAULT_OFFSET, RESPONSE_PEAK - size.span / 2), 2)
        return super().sized(size).with_defaults(offset=offset)

    def reach(self, spacing: float) -> float:
        return (self.frames + 1) * spacing + abs(self.offset or 0)

    def build(self, shape: Shape) -> Decoder:
        decoder = self.without_network(shape)
        decoder.network = self.network(shape.targets, sum(decoder.inputs.widths.values()))
        return decoder

    def without_network(self, shape: Shape) -> Decoder:
        """Return a new decoder that can embed segments, and cannot read BOLD."""
        return Decoder(
            self, Inputs(shape.features, self.pca, always_rotates=self.always_rotates), nn.Identity(), shape.targets
        )

    def centres(self, ends: np.ndarray, spacing: float) -> np.ndarray:
        """Return each centre frame's fractional row, from (segments,) ends in rows. Row j is sampled at j + 0.5."""
        return np.round(ends + (self.offset or 0) / spacing - 0.5, 6)

    def used(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the first `training_share` of the rows in this mask."""
        return rows & (rows.cumsum() <= self.training_share * rows.sum())

    def prepare(self, data: TrainingData, device: torch.device) -> tuple[Decoder, Examples]:
        """Return a new decoder whose scaling of features and BOLD is fitted, with its training examples."""
        decoder = self.build(data.shape).to(device)
        if self.scale or self.pca:
            decoder.inputs.fit(data)
        bold = data.bold().to(device)
        decoder.bold_mean[:], spread = column_moments(bold)
        decoder.bold_scale[:] = torch.where(spread > 0, 1 / spread, 0)
        return decoder, Examples(decoder, data, decoder.standardise(bold))


class UnitLengths(nn.Module):
    """Brings each feature of (segments, summed widths) to unit length."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.cat([normalize(part, dim=1) for part in values.split(self.widths, dim=1)], dim=1)


class JoinedFrames(nn.Module):
    """Turns (batch, samples + frames − 1, inputs) into (batch, samples, frames × inputs)."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.frames = frames

    def forward(self, stretch: torch.Tensor) -> torch.Tensor:
        return stretch.unfold(1, self.frames, 1).mT.flatten(2)


class Decoder(nn.Module):
    """Embeds stimulus segments, and predicts those embeddings from BOLD."""

    bold_mean: torch.Tensor
    bold_scale: torch.Tensor

    def __init__(self, options: DecoderModel, inputs: Inputs, network: nn.Module, targets: int) -> None:
        super().__init__()
        self.options, self.inputs, self.network = options, inputs, network
        self.segment_map = options.segment_map(list(inputs.widths.values()))
        self.register_buffer("bold_mean", torch.zeros(targets))
        self.register_buffer("bold_scale", torch.ones(targets))

    def embed(self, features: Features, present: Features) -> torch.Tensor:
        """Return the (segments, outputs) embeddings of each feature's (segments, width) and (segments,) presence."""
        return self.segment_map(self.inputs(features, present))

    @property
    def segment_side(self) -> dict[str, nn.Module]:
        """The parts that `embed` uses, by name."""
        return {"inputs": self.inputs, "segment_map": self.segment_map}

    def standardise(self, bold: torch.Tensor) -> torch.Tensor:
        """Z-score (rows, targets) in place. A missing value becomes zero, which is the training mean."""
        return bold.sub_(self.bold_mean).mul_(self.bold_scale).nan_to_num_(0)

    def recording(self, bold: torch.Tensor) -> Recording:
        """Return a standardised copy of one run's (rows, targets), from which frames can be read."""
        bold = self.standardise(bold.to(self.bold_mean, copy=True))
        return Recording(bold, torch.arange(len(bold), device=bold.device))

    def forward(self, bold: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
        """Predict (centres, width) embeddings from one run's (rows, targets). NaN counts as the training mean."""
        return self.recording(bold).predict(self.network, centres.to(self.bold_mean.device), self.options.frames)


@dataclass(frozen=True, eq=False)
class Recording:
    """Standardised BOLD on a timeline of slots, a row apart. A slot with no row, or beyond either end, is zero."""

    bold: torch.Tensor  # (rows, targets)
    rows: torch.Tensor  # of each slot; −1 for none

    def frames(self, centres: torch.Tensor, frames: int, samples: int = 1) -> torch.Tensor:
        """Return (centres, samples + frames − 1, targets), for `samples` consecutive samples from each centre on.

        `centres` are in slots. Frames at a fractional centre are interpolated between rows.
        """
        below = centres.floor()
        between_rows = (centres - below).to(self.bold)[:, None, None]
        needs_next = bool(between_rows.any())
        offsets = torch.arange(-(frames // 2), frames // 2 + samples + needs_next, device=centres.device)
        slots = below.long()[:, None] + offsets
        rows = torch.where((slots >= 0) & (slots < len(self.rows)), self.rows[slots.clamp(0, len(self.rows) - 1)], -1)
        values = self.bold[rows]
        values[rows < 0] = 0
        return torch.lerp(values[:, :-1], values[:, 1:], between_rows) if needs_next else values

    def predict(self, network: nn.Module, centres: torch.Tensor, frames: int, stretch: int = 1) -> torch.Tensor:
        """Return the network's (centres, outputs). Up to `stretch` consecutive centres share their frames."""
        clock = centres.cpu().numpy()
        stretches = torch.from_numpy(cut_stretches(np.arange(len(clock)), clock, stretch, 0)).to(centres.device)
        parts = stretches.split(max(1, SAMPLES_AT_ONCE // stretch))
        return torch.cat([network(self.frames(centres[part[:, 0]], frames, stretch))[part >= 0] for part in parts])


def readable(centres: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a (centres,) mask of the centre frames that fall within `rows`, which is a mask over one run."""
    nearest = np.floor(centres + 0.5).astype(int)
    return (nearest >= 0) & (nearest < len(rows)) & rows[nearest.clip(0, len(rows) - 1)]


def decodable(samples: Samples, centres: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a (samples,) mask of those that have a feature, and are both presented and read out within `rows`."""
    return samples.has_content & rows[samples.rows] & readable(centres, rows)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Samples of BOLD, each paired with the embedding of the segment that it should retrieve."""

    recording: Recording
    centres: torch.Tensor  # (samples,), in slots
    embeddings: torch.Tensor  # (samples, width)
    segments: np.ndarray  # (samples, 3), as in `Samples`
    rows: np.ndarray  # (samples,): the partition's row during which each was presented


@dataclass(frozen=True, eq=False)
class Examples:
    """A decoder's training data, from which the pairs of any of its rows can be taken."""

    decoder: Decoder
    data: TrainingData
    bold: torch.Tensor  # (training rows, targets), standardised

    def pairs(self, rows: np.ndarray, embed: Callable[[Features, Features], torch.Tensor] | None = None) -> Pairs:
        """Return the samples within this mask over the partition. Their frames read no other row, and no other run.

        `embed` takes the place of the decoder's own.
        """
        data, options, embed = self.data, self.decoder.options, embed or self.decoder.embed
        index = np.where(rows, data.partition.train.cumsum() - 1, -1)
        margin = np.full(options.frames + 1, -1)
        slots: list[np.ndarray] = []
        centres, embeddings, segments, presented = [], [], [], []
        for run in data.runs:
            at = options.centres(run.samples.ends, data.spacing)
            kept = decodable(run.samples, at, rows[run.rows])
            centres.append(at[kept] + sum(map(len, slots)))
            embeddings.append(embed(run.samples.features, run.samples.present)[kept])
            segments.append(run.samples.segments[kept])
            presented.append(run.rows.start + run.samples.rows[kept])
            slots += [index[run.rows], margin]
        if sum(map(len, centres)) < 2:
            raise InputError(
                "too few segments lie within the training or validation rows; give more data, or a shorter offset"
            )
        return Pairs(
            Recording(self.bold, self._joined(slots)),
            self._joined(centres),
            torch.cat(embeddings),
            np.concatenate(segments),
            np.concatenate(presented),
        )

    def _joined(self, parts: Sequence[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(self.bold.device)
