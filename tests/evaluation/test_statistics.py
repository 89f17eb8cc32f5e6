import numpy as np
import polars as pl
import pytest

from boldcast.evaluation.intervals import paired_difference
from boldcast.evaluation.scores import Agreement
from boldcast.evaluation.stochastic_order import epsilon_matrix
from boldcast.evaluation.variance import needed_subsets, variance_parts


def test_variance_parts_equal_the_planted_overlaps():
    planted = {"a": 0.1, "b": 0.02, "c": -0.01, "ab": 0.2, "ac": 0.03, "bc": 0.05, "abc": 0.07, "d": 0.04}

    def parts(features):
        return variance_parts(
            features,
            {
                frozenset(subset): np.sqrt([sum(share for of, share in planted.items() if set(of) & set(subset))])
                for subset in [features, *needed_subsets(features)]
            },
        )

    assert list(parts("abc"))[2:5] == ["unique: c", "shared: a + b", "shared: a + c"]
    assert np.ravel(list(parts("abc").values())) == pytest.approx(list(planted.values())[:-1])
    assert np.ravel(list(parts("abcd").values())) == pytest.approx([0.1, 0.02, -0.01, 0.04, 0.35])


@pytest.mark.slow
def test_aso_agrees_with_deepsig():
    from deepsig import aso

    random = np.random.default_rng(0)
    samples = [random.normal(mean, 1, seeds) for mean, seeds in ((1.5, 5), (0.5, 10), (0, 20), (0.4, 1))]
    epsilon = epsilon_matrix(samples)
    assert ((epsilon > 0.05) & (epsilon < 0.95)).sum() >= 3
    for one, other in ((0, 1), (1, 0), (0, 2), (1, 2), (0, 3), (1, 3)):
        expected = aso(samples[one], samples[other], seed=1, show_progress=False)
        assert epsilon[one, other] == pytest.approx(expected, abs=0.05)


def test_aso_of_separate_and_of_equal_scores():
    low, high = np.arange(5.0), np.arange(5.0) + 10
    assert epsilon_matrix([high, low])[0, 1] == 0 and epsilon_matrix([high, low])[1, 0] > 0.99
    assert epsilon_matrix([low, low]).min() > 0.5


def test_a_blocks_influence_is_what_leaving_it_out_costs():
    predicted, noise = np.random.default_rng(0).normal(size=(2, 2000, 5))
    measured = predicted + noise * np.where(np.arange(2000) < 20, 2, 1)[:, None]
    whole, part, rest = (Agreement.of(predicted[rows], measured[rows]) for rows in (np.s_[:], np.s_[:20], np.s_[20:]))
    assert whole.influence(part) == pytest.approx(whole.r.mean() - rest.r.mean(), rel=0.05)
    assert whole.influence(part) == pytest.approx(-whole.influence(rest))


def test_intervals_over_four_runs_cover_the_truth_and_need_three_units():
    random, covered = np.random.default_rng(0), []
    runs = pl.DataFrame({"subject": "1", "fold": 0, "run": list("abcd"), "content": list("abcd"), "block": 0})
    runs = runs.with_columns(samples=pl.Series([100, 120, 90, 100]))
    for _ in range(300):
        luck = random.normal(size=4)
        one, other = (runs.with_columns(value=luck + random.normal(mean, 0.1, 4)) for mean in (0.3, 0))
        found = paired_difference(one, other)
        covered.append(found.low < 0.3 < found.high < 1.5)
    assert 0.92 < np.mean(covered) < 0.98
    assert paired_difference(one[:2], other)[1:] == (None, None, "block", 2)
    assert paired_difference(one[:2], other[2:]) is None
