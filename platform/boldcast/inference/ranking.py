"""Ranking candidate segments for new runs of BOLD."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch.nn.functional import normalize

from boldcast.devices import product
from boldcast.errors import InputError, some
from boldcast.models.decoders.decoder import Decoder, DecoderModel, readable

STEPS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Question:
    """One run of BOLD to decode, and how many segments to rank for each of its steps."""

    bold: np.ndarray  # (rows, targets), prepared
    centres: np.ndarray  # (steps,): each step's centre frame, in rows
    times: np.ndarray  # (steps,): each step's end, in seconds
    top: int

    @staticmethod
    def of(prepared: np.ndarray, options: DecoderModel, spacing: float, top: int) -> Question:
        """Find the steps that can be decoded from prepared (rows, targets) BOLD, with rows `spacing` seconds apart."""
        if top < 1:
            raise InputError(f"top: ask for one segment or more, not {top}")
        ends = np.arange(1.0, len(prepared) + 1)
        centres = options.centres(ends, spacing)
        kept = readable(centres, np.isfinite(prepared).any(axis=1))
        if not kept.any():
            raise InputError("the BOLD is too short, or constant or NaN throughout; give a whole run")
        return Question(prepared, centres[kept], ends[kept] * spacing, top)


@dataclass(frozen=True, eq=False)
class Pool:
    """The segments that a decoder chooses among, and their embeddings as (segments, width) unit vectors."""

    segments: pl.DataFrame
    directions: torch.Tensor

    @staticmethod
    def of(candidates: pl.DataFrame, decoder: Decoder) -> Pool:
        """Make a pool on the decoder's device, from a table that `describe_segments` gave."""
        return Pool(candidates.drop("vector"), normalize(candidates["vector"].to_torch().to(decoder.bold_mean), dim=1))

    @cached_property
    def stimuli(self) -> list[str]:
        """The names of the stimuli that the segments come from."""
        return self.segments["stimulus"].unique(maintain_order=True).to_list()

    def __str__(self) -> str:
        return f"{len(self.segments):,} segments of {some(self.stimuli, 6)}"


@torch.no_grad()
def rank_segments(decoder: Decoder, questions: Sequence[Question], pool: Pool) -> list[pl.DataFrame]:
    """Return a table for each question, with a row for each of its steps and ranks."""
    passes = [questions] if decoder.options.is_local else [[question] for question in questions]
    queries = normalize(torch.cat([_predict(decoder, together) for together in passes]), dim=1)
    most = min(max(question.top for question in questions), len(pool.segments))
    best = [product(part, pool.directions.T).topk(most) for part in queries.split(STEPS_AT_ONCE)]
    borders = np.cumsum([len(question.times) for question in questions])[:-1]
    cosines, places = (np.split(torch.cat(side).cpu().numpy(), borders) for side in zip(*best, strict=True))
    return [_ranking(*parts, pool) for parts in zip(questions, cosines, places, strict=True)]


def _predict(decoder: Decoder, questions: Sequence[Question]) -> torch.Tensor:
    """Predict all the runs in one pass. A gap of NaN rows keeps them apart, since it reads as a run's border does."""
    gap = np.full((decoder.options.frames + 1, questions[0].bold.shape[1]), np.nan, np.float32)
    firsts = np.cumsum([0, *(len(question.bold) + len(gap) for question in questions)])
    bold = np.concatenate([part for question in questions for part in (question.bold, gap)])
    centres = np.concatenate([question.centres + first for question, first in zip(questions, firsts, strict=False)])
    return decoder(torch.from_numpy(bold), torch.from_numpy(centres))


def _ranking(question: Question, cosines: np.ndarray, places: np.ndarray, pool: Pool) -> pl.DataFrame:
    top = min(question.top, places.shape[1])
    columns = {
        "time": np.repeat(question.times, top),
        "rank": np.tile(np.arange(1, top + 1), len(places)),
        "cosine": cosines[:, :top].ravel(),
    }
    return pl.DataFrame(columns).hstack(pool.segments[places[:, :top].ravel()])
