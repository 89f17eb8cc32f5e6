"""The segments that a saved decoder chooses among."""

import numpy as np
import polars as pl
import torch

from boldcast.evaluation.layout import RunRows
from boldcast.fitting.decoder_scores import describe_study_segments
from boldcast.job.fit import Fit
from boldcast.models.decoders.decoder import Decoder
from boldcast.models.samples import FeatureReader


def candidate_table(fit: Fit, decoder: Decoder, reader: FeatureReader) -> pl.DataFrame:
    """Return `stimulus, start, end, words, vector` for each segment of the study, on either side of the split."""
    codes: dict[RunRows, list[int]] = {}
    for code, stimulus in enumerate(reader.stimuli):
        if stimulus in fit.candidates:
            codes.setdefault(fit.candidates[stimulus], []).append(code)
    segments, vectors = [], []
    for run, wanted in codes.items():
        samples = reader.at_segments(run)
        kept = samples.has_content & np.isin(samples.segments[:, 0], wanted)
        segments.append(samples.segments[kept])
        vectors.append(decoder.embed(samples.features, samples.present)[kept].cpu())
    distinct, first = np.unique(np.concatenate(segments), axis=0, return_index=True)
    return describe_study_segments(fit, reader, distinct, torch.cat(vectors)[torch.from_numpy(first)])
