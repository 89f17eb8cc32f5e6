"""Short clips, whose responses come after they have ended."""

import numpy as np
import pytest

from boldcast.inference.predictor import Predictor
from boldcast.job.plan import make_plan
from designs import clips, write_study
from studies import bundle_of, delayed, fit_here, gather_inputs, metrics_of, overall, plan_here, score

DECODER = {"kind": "ridge_decoder", "offset": 3.5}


def planned(job, *overrides):
    inputs = gather_inputs(job, overrides)
    return make_plan(inputs), " ".join(map(str, inputs.notes))


def test_a_row_belongs_to_the_stimulus_that_it_responds_to(tmp_path):
    random = np.random.default_rng(0)
    features = {name: random.normal(size=(rows, 2)) for name, rows in (("a", 20), ("b", 10), ("c", 3))}
    job = write_study(tmp_path, features, [(1, random.normal(size=(100, 2)), [("a", 4), ("b", 24), ("c", 70)])], 1)
    (fit,) = plan_here(job | {"split": {"test": []}})
    assert fit.cohort.layout.runs[0].owner.tolist() == [-1] * 4 + [0] * 25 + [1] * 17 + [-1] * 24 + [2] * 15 + [-1] * 15


def test_the_response_to_brief_clips_is_learnt_and_scored(tmp_path):
    job = clips(tmp_path, runs=4, per_run=20, every=12)
    fits = fit_here(job | {"models": {"m": {"kind": "ridge"}, "net": {"kind": "temporal"}, "decoder": DECODER}})
    metrics = metrics_of(fits)
    assert fits[0].partition.test.sum() == 19 * 12 + 15
    assert overall(metrics, "r", model="m") > 0.8 and overall(metrics, "r", model="net") > 0.5
    assert overall(metrics, "candidates") == 60 and overall(metrics, "top1") > 0.7


def test_a_pause_is_told_from_a_clip_of_average_loudness(tmp_path):
    random = np.random.default_rng(0)
    features = {f"c{n}": np.full((3, 1), 1 + 0.1 * random.normal()) for n in range(20)}
    loudness = np.concatenate([np.pad(values, [(0, 9), (0, 0)]) for values in features.values()])
    bold = delayed(loudness, 4) + 0.02 * random.normal(size=(240, 4))
    job = write_study(tmp_path, features, [(1, bold, [(name, 12 * n) for n, name in enumerate(features)])], 1)
    assert score(job) > 0.98 > 0.5 > score(job, "models.m.absent=mean")


@pytest.mark.parametrize(("split", "tested"), [("{}", [[4]]), ("{test: 0.5}", [[2, 3, 4]]), ("{folds: 5}", "each")])
def test_shuffled_clips_are_split_by_run(tmp_path, split, tested):
    fits, notes = planned(clips(tmp_path), f"split={split}")
    for fit, runs in zip(fits, [[n] for n in range(5)] if tested == "each" else tested, strict=True):
        is_test = np.isin(np.arange(5).repeat(170), runs)
        assert np.array_equal(fit.partition.test, is_test) and np.array_equal(fit.partition.train, ~is_test)
        assert all(fold.rest.sum() > 0.4 * fit.partition.train.sum() for fold in fit.partition.inner_folds)
    assert "taken by run" in notes and "lost" not in notes


def test_the_rows_that_named_clips_cost_are_counted(tmp_path):
    (fit,), notes = planned(clips(tmp_path), "split.test=['clip*0', 'clip*5']")
    others = 5 * 170 - fit.partition.test.sum()
    assert f"{others - fit.partition.train.sum()} of {others} training rows" in notes


@pytest.mark.parametrize("design", [{"repeated": True}, {"subjects": 3}], ids=str)
def test_clips_that_no_run_keeps_apart_lose_no_rows_and_stay_on_one_side(tmp_path, design):
    job = clips(tmp_path, **design)
    job["models"] = {"m": {"kind": "ridge", "subjects": "pooled"}, "decoder": DECODER | {"subjects": "pooled"}}
    fits = fit_here(job)
    layout, partition = fits[0].cohort.layout, fits[0].partition
    assert (partition.train | partition.test).all()
    assert not set(layout.names("stimulus", partition.train)) & set(layout.names("stimulus", partition.test))
    assert overall(metrics_of(fits), "r") > 0.7 and overall(metrics_of(fits), "top10") > 0.5
    assert "no gap is left" in planned(job)[1]


def test_clips_in_one_order_keep_their_gap(tmp_path):
    random = np.random.default_rng(0)
    features = {f"c{n}": random.normal(size=(4, 8)) for n in range(60)}
    order = [(name, 4 * n) for n, name in enumerate(features)]
    job = write_study(tmp_path, features, [(1, random.normal(size=(250, 3)), order) for _ in range(3)], 1)
    (fit,) = plan_here(job | {"split": {"test": "c*5"}})
    assert not (fit.cohort.layout.near(fit.partition.test, 10) & fit.partition.train).any()


@pytest.mark.parametrize("ensemble", [False, True])
def test_a_prediction_from_files_runs_on_until_the_response_is_over(tmp_path, ensemble):
    job = clips(tmp_path, every=12, per_run=20)
    predictor = Predictor(bundle_of(fit_here(job, f"models.m.ensemble={ensemble}")[-1]))
    values = np.load(clip := tmp_path / "data/clip0.npy")
    whole = predictor.predict(x=clip)
    longer = predictor.predict(features={"x": np.pad(values, [(0, 20), (0, 0)], constant_values=np.nan)})
    assert len(whole) == 3 + 5 and len(predictor.predict(features={"x": values})) == 3
    np.testing.assert_allclose(whole, longer[:8], atol=1e-5)
    np.testing.assert_allclose(predictor.predict(x=clip, tail=False), whole[:3], atol=1e-5)
    response = np.abs(longer - longer[-1]).mean(axis=1)
    assert response[8:].max() < 1e-5 and set(response.argsort()[-3:]) == {4, 5, 6}
