"""Describing the segments of a stimulus that a decoder chooses among."""

import numpy as np
import polars as pl
import torch

from boldcast.study.clock import Stimulus
from boldcast.study.words import read_words


def describe_segments(
    stimulus: Stimulus, starts: np.ndarray, ends: np.ndarray, look_back: float, vectors: torch.Tensor
) -> pl.DataFrame:
    """Return a table of `stimulus, start, end, words, vector`, from (segments,) times and (segments, width) vectors.

    A segment's words are those of its step, or of the `look_back` seconds before its end if that is longer.
    """
    transcript = stimulus.track("words")
    words = (
        read_words(transcript).between(np.minimum(starts, ends - look_back), ends) if transcript else [""] * len(ends)
    )
    names = [stimulus.name] * len(ends)
    return pl.DataFrame(
        {"stimulus": names, "start": starts, "end": ends, "words": words, "vector": vectors.cpu().numpy()}
    )
