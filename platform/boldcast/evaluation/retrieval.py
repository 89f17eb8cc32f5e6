"""Ranking the true segment among candidates, by cosine.

A rank counts the candidates that score at least as high as the true one, so ties count against the model.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from boldcast.devices import product

SCORES_AT_ONCE = 2**23
CHANCE_SCORES, FEWEST_DRAWN = 2**20, 100  # how many predictions chance is measured on
TIE = 1e-6  # equal candidates can differ by rounding within a matrix product


@dataclass(frozen=True, eq=False)
class Queries:
    """A decoder's predictions as (queries, width) unit vectors, with their (queries,) cosines to the true segments."""

    directions: torch.Tensor  # of the predictions
    true_cosines: torch.Tensor

    @staticmethod
    def of(predictions: torch.Tensor, true_vectors: torch.Tensor) -> Queries:
        """Make queries from predicted and true embeddings, both (queries, width). NaN is refused."""
        _refuse_nan(predictions, true_vectors)
        directions = normalize(predictions.float(), dim=1)
        if len(directions) > 1 and (directions - directions[0]).abs().amax() <= TIE:
            directions.zero_()  # one answer to every question says nothing, even where it is right
        return Queries(directions, (directions * normalize(true_vectors.float(), dim=1)).sum(1))

    def rivals(self, candidates: torch.Tensor, ignored: torch.Tensor | None = None) -> np.ndarray:
        """Count the (candidates, width) that score at least as high as each true segment, as (queries,).

        `ignored` is (queries, 2): for each query, the first and the stop of a range of candidates that do not count.
        """
        counts = torch.zeros_like(self.true_cosines, dtype=torch.long)
        size = max(256, SCORES_AT_ONCE // len(counts))
        for first in range(0, len(candidates), size):
            block = candidates[first : first + size].to(self.directions)
            lengths = block.norm(dim=1)
            _refuse_nan(lengths)
            is_rival = (
                product(self.directions, block.T).div_(lengths.clamp(min=1e-12)) >= self.true_cosines[:, None] - TIE
            )
            if ignored is not None:
                index = torch.arange(first, first + len(block), device=ignored.device)
                is_rival &= (index < ignored[:, :1]) | (index >= ignored[:, 1:])
            counts += is_rival.sum(1)
        return counts.cpu().numpy()

    def strongest_rivals(self, candidates: torch.Tensor, true: torch.Tensor) -> np.ndarray:
        """Return the (queries,) index of the best of (candidates, width), apart from each query's `true` one."""
        cosines = _cosines(self.directions, candidates)
        return cosines.scatter_(1, true[:, None], -torch.inf).argmax(1).cpu().numpy()


@dataclass(frozen=True, eq=False)
class Chance:
    """The ranks that a decoder's own predictions would get if they had nothing to do with the true segments.

    Each prediction is paired with every candidate as the true one. Among distinct candidates that gives k / N for the
    top k, but it also holds with ties, with neighbours that resemble each other, and with a decoder that favours one
    film, or the test pool over the distractors.
    """

    directions: torch.Tensor  # of some of the predictions
    cosines: torch.Tensor  # (those, candidates)

    @staticmethod
    def of(queries: Queries, pool: torch.Tensor) -> Chance:
        """Score a fixed random sample of the queries against the (candidates, width) pool."""
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(queries.directions)))
        directions = queries.directions[order[: max(FEWEST_DRAWN, CHANCE_SCORES // len(pool))]]
        return Chance(directions, _cosines(directions, pool))

    def ranks(self) -> np.ndarray:
        """Return each candidate's rank in the pool, as (predictions, candidates)."""
        return self._as_high(self.cosines)

    def rivals(self, candidates: torch.Tensor) -> np.ndarray:
        """Count the further (others, width) that score at least as high as each of the pool, as (predictions, pool)."""
        counts = np.zeros(self.cosines.shape, int)
        for block in candidates.split(max(256, SCORES_AT_ONCE // len(self.directions))):
            counts += self._as_high(_cosines(self.directions, block))
        return counts

    def neighbours(self, ranges: np.ndarray) -> np.ndarray:
        """Count the others in each candidate's range that score at least as high, as (predictions, candidates).

        `ranges` is (candidates, 2), as `overlapping` gives it.
        """
        cosines = self.cosines.cpu().numpy()
        counts = [(cosines[:, slice(*own)] >= cosines[:, [at]] - TIE).sum(axis=1) for at, own in enumerate(ranges)]
        return np.column_stack(counts) - 1

    def _as_high(self, others: torch.Tensor) -> np.ndarray:
        return others.shape[1] - torch.searchsorted(others.sort().values, self.cosines - TIE).cpu().numpy()


def _cosines(directions: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    return product(directions, normalize(candidates.to(directions), dim=1).T)


def retrieval_ranks(predictions: torch.Tensor, candidates: torch.Tensor, true: torch.Tensor) -> np.ndarray:
    """Return the (queries,) ranks of the `true` indices among (candidates, width), for (queries, width) predictions."""
    return 1 + Queries.of(predictions, candidates[true]).rivals(candidates, torch.stack([true, true + 1], dim=1))


def overlapping(segments: np.ndarray, look_back_ticks: int) -> np.ndarray:
    """Return the range of segments that share context with each, itself included, as (segments, 2): first and stop.

    `segments` is (segments, 3): sorted rows of stimulus, start and end, with times in ticks.
    """
    stimulus, starts, ends = segments.T
    context_starts = np.minimum(starts, ends - look_back_ticks) + stimulus * 2**41
    ends = np.maximum.accumulate(ends + stimulus * 2**41)
    own = np.arange(len(segments))
    first = np.minimum(np.searchsorted(ends, context_starts, side="right"), own)
    return np.column_stack([first, np.maximum(np.searchsorted(np.sort(context_starts), ends), own + 1)])


def retrieval_metrics(ranks: np.ndarray, candidates: np.ndarray | int, suffix: str = "") -> dict[str, float]:
    """Summarise (queries,) ranks by metric. `candidates` is the pool's size, for all queries or for each."""
    metrics = _rank_scores(ranks, candidates) | {"candidates": np.mean(candidates)}
    return {name + suffix: float(value) for name, value in metrics.items()}


def chance_metrics(ranks: np.ndarray, candidates: np.ndarray | int, suffix: str = "") -> dict[str, float]:
    """Summarise the (predictions, queries) ranks that `Chance` gives each query's true segment, by metric."""
    return {f"{name}_chance{suffix}": float(value) for name, value in _rank_scores(ranks, candidates).items()}


def _rank_scores(ranks: np.ndarray, candidates: np.ndarray | int) -> dict[str, np.floating]:
    return {
        "top1": np.mean(ranks <= 1),
        "top10": np.mean(ranks <= 10),
        "median_rank": np.median(ranks),
        "median_relative_rank": np.median(ranks / candidates),
    }


def _refuse_nan(*tensors: torch.Tensor) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise ValueError("cannot rank predictions or candidates that hold NaN or infinite values")
