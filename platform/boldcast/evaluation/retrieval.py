"""Ranking the true segment among candidates, by cosine."""

import numpy as np
import torch
from torch.nn.functional import normalize

SCORES_AT_ONCE = 2**25
TIE = 1e-6  # equal candidates can differ by rounding within a matrix product


def retrieval_ranks(queries: torch.Tensor, candidates: torch.Tensor, true: torch.Tensor) -> np.ndarray:
    """For each query, how many candidates score at least as high as `candidates[true]`.

    Ties count against the model, so an all-zero prediction ranks last.
    """
    if not (queries.isfinite().all() and candidates.isfinite().all()):
        raise ValueError("cannot rank predictions or candidates that hold NaN or infinite values")
    queries, candidates = normalize(queries.float(), dim=1), normalize(candidates.float(), dim=1)
    block = max(1, SCORES_AT_ONCE // len(candidates))
    ranks = []
    for some_queries, some_true in zip(queries.split(block), true.split(block), strict=True):
        scores = some_queries @ candidates.T
        ranks.append((scores >= scores.gather(1, some_true[:, None]) - TIE).sum(dim=1))
    return torch.cat(ranks).cpu().numpy()


def retrieval_metrics(ranks: np.ndarray, candidates: int) -> dict[str, float]:
    return {
        "top1": float(np.mean(ranks <= 1)),
        "top10": float(np.mean(ranks <= 10)),
        "top10_chance": min(1.0, 10 / candidates),
        "median_rank": float(np.median(ranks)),
        "median_relative_rank": float(np.median(ranks) / candidates),
        "candidates": candidates,
    }
