import numpy as np
import pytest
from scipy import signal, stats

from boldcast.evaluation.significance import CorrelationTest, FoldMoments, false_discovery_rates, p_of, pooling_weights
from simulation import smooth_noise

TARGETS = 3000


def p_values(predicted, measured, rows=None, moments=None):
    """Each is a list with an entry for each run. By default the rows have no gaps, and no moment comes twice."""
    rows = rows or [np.arange(len(run)) for run in measured]
    test = CorrelationTest(rows, moments or [own + 10_000 * run for run, own in enumerate(rows)])
    for index, run in enumerate(zip(predicted, measured, strict=True)):
        test.add(index, *run)
    return p_of(test.z)


def passing(p):
    return (p <= 0.05).mean()


def test_p_of_independent_rows_is_the_textbook_one():
    predicted, noise = np.random.default_rng(0).normal(size=(2, 1000, 40))
    measured = 0.04 * predicted + noise + 1000
    expected = stats.pearsonr(predicted, measured, alternative="greater").pvalue
    np.testing.assert_allclose(stats.norm.isf(p_values([predicted], [measured])), stats.norm.isf(expected), 0.1, 0.01)


@pytest.mark.parametrize("lengths", [[60], [291], [100, 150, 83]])
def test_a_twentieth_of_unrelated_smooth_targets_pass(lengths):
    random = np.random.default_rng(0)
    predicted, measured = ([smooth_noise(random, (rows, TARGETS), 0.8) for rows in lengths] for _ in range(2))
    p = p_values(predicted, measured)
    assert 0.035 < passing(p) < 0.065
    assert not (false_discovery_rates(p) <= 0.05).any()
    assert passing(stats.pearsonr(np.vstack(predicted), np.vstack(measured)).pvalue) > 0.25


def test_series_that_both_drift_are_not_taken_for_related():
    predicted, measured = np.random.default_rng(0).normal(size=(2, 150, TARGETS)).cumsum(axis=1)
    assert 0.03 < passing(p_values([predicted], [measured])) < 0.075


def test_scattered_events_keep_the_error_rate():
    random = np.random.default_rng(0)
    events = random.normal(size=(2, 420, TARGETS)) * (np.arange(420) % 6 == 0)[:, None]
    predicted, response = signal.lfilter([0, 0.3, 1, 0.7, 0.2], 1, events, axis=1)
    measured, rows = response + smooth_noise(random, response.shape, 0.9), np.flatnonzero(np.arange(420) // 6 % 3 == 0)
    assert 0.03 < passing(p_values([predicted[rows]], [measured[rows]], [rows])) < 0.07


def test_a_periodic_design_is_found_where_there_is_a_response_and_only_there():
    blocks = np.tile(np.sin(np.arange(200) * np.pi / 10)[:, None], 1000)
    noise = smooth_noise(np.random.default_rng(0), blocks.shape, 0.6)
    assert 0.03 < passing(p_values([blocks], [noise])) < 0.07 < 0.99 < passing(p_values([blocks], [blocks + noise]))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_repeats_of_a_stimulus_are_not_taken_for_new_evidence(is_shuffled):
    random = np.random.default_rng(0)
    predicted, response = np.vstack([smooth_noise(random, (10, 2, TARGETS), 0.8) for _ in range(15)]).swapaxes(0, 1)
    noises = smooth_noise(random, (150, 4, TARGETS), 0.8).swapaxes(0, 1)
    clips = np.arange(150).reshape(-1, 10)
    moments = [(random.permutation(clips) if is_shuffled else clips).ravel() for _ in noises]
    runs = [predicted[at] for at in moments], [response[at] + noise for at, noise in zip(moments, noises, strict=True)]
    assert (
        0.03
        < passing(p_values(*runs, moments=[at + at // 10 * 1000 for at in moments]))
        < 0.07
        < 0.12
        < passing(p_values(*runs))
    )


def test_a_constant_prediction_is_never_significant_and_nan_is_not_in_the_family():
    measured = np.random.default_rng(0).normal(size=(50, 3))
    p = p_values([measured * [1, 0, np.nan] + 0.1], [measured])
    assert 0 < p[0] < 1e-9 and p[1] == 0.5
    np.testing.assert_allclose(false_discovery_rates(p), [2 * p[0], 0.5, np.nan])


def test_folds_count_for_less_where_they_train_on_each_other_or_test_the_same_moments():
    blocks, elsewhere = np.arange(400).reshape(4, -1), np.arange(1000, 1300)
    apart = pooling_weights([FoldMoments(block, elsewhere) for block in blocks])
    crossed = pooling_weights([FoldMoments(block, np.setdiff1d(blocks, block)) for block in blocks])
    same = pooling_weights([FoldMoments(blocks[0], elsewhere)] * 4)
    assert [apart.sum(), crossed.sum(), same.sum()] == pytest.approx([2, 2**0.5, 1])
