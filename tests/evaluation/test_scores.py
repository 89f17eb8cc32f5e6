import numpy as np
import pytest
import torch
from scipy import stats

from boldcast.evaluation.retrieval import Queries, overlapping, retrieval_metrics, retrieval_ranks
from boldcast.evaluation.scores import Agreement


def test_scores_gathered_by_run_equal_those_of_the_joined_rows():
    predicted, measured = np.random.default_rng(0).normal(size=(2, 50, 4)) + np.arange(50)[:, None] / 20
    agreement = Agreement.of(predicted[:7], measured[:7]) + Agreement.of(predicted[7:], measured[7:])
    np.testing.assert_allclose(agreement.r, stats.pearsonr(predicted, measured).statistic)
    np.testing.assert_allclose(agreement.mse, np.square(predicted - measured).mean(0))


def test_a_constant_target_is_left_out_but_a_constant_prediction_counts():
    ramp, flat = np.arange(7.0), np.full(7, 0.1)
    agreement = Agreement.of(
        np.column_stack([ramp, flat, ramp, ramp]), np.column_stack([ramp, ramp, flat, ramp * np.nan])
    )
    np.testing.assert_allclose(agreement.r, [1, 0, np.nan, np.nan])
    assert (agreement.metrics()["r"], agreement.metrics()["targets"]) == (0.5, 2)


def test_ranks_by_hand():
    candidates = torch.tensor([[1.0, 0], [0, 5], [-1, 0], [0, 1]])
    ranks = retrieval_ranks(torch.tensor([[2.0, 1], [2, 1], [0, 1]]), candidates, torch.tensor([0, 2, 1]))
    assert ranks.tolist() == [1, 4, 2]  # the last ties with a duplicate
    metrics = retrieval_metrics(ranks, 4)
    assert (metrics["top1"], metrics["median_rank"], metrics["median_relative_rank"]) == (1 / 3, 2, 0.5)


def test_predictions_without_information_never_beat_chance():
    candidates, true = torch.randn(200, 16), torch.arange(200)
    assert (retrieval_ranks(torch.zeros(200, 16), candidates, true) == 200).all()
    assert retrieval_metrics(retrieval_ranks(torch.ones(200, 16), candidates, true), 200)["top10"] == 0
    with pytest.raises(ValueError, match="NaN"):
        retrieval_ranks(torch.full((200, 16), torch.nan), candidates, true)


def test_neighbours_that_share_context_leave_the_pool():
    segments = np.array([[0, 2 * n, 2 * n + 2] for n in range(6)] + [[1, 0, 2]])
    assert overlapping(segments, 0).tolist() == [[n, n + 1] for n in range(7)]
    near = overlapping(segments, 6)
    assert near.tolist() == [[0, 3], [0, 4], [0, 5], [1, 6], [2, 6], [3, 6], [6, 7]]
    candidates = torch.tensor([[1.0, 0.1 * n] for n in range(7)])
    queries = Queries.of(torch.tensor([[1.0, 0]]), candidates[[4]])
    assert queries.rivals(candidates, torch.from_numpy(near[[4]])).tolist() == [2]


def test_ranks_in_blocks_equal_those_of_the_whole_matrix(monkeypatch):
    monkeypatch.setattr("boldcast.evaluation.retrieval.SCORES_AT_ONCE", 1)
    torch.manual_seed(0)
    candidates, true = torch.randn(1000, 40), torch.randint(1000, (50,))
    predictions = candidates[true] + 4 * torch.randn(50, 40)
    scores = torch.cosine_similarity(predictions[:, None], candidates, dim=-1)
    assert (
        retrieval_ranks(predictions, candidates, true).tolist()
        == (scores >= scores.gather(1, true[:, None])).sum(1).tolist()
    )
