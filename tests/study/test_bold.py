import numpy as np
from scipy import signal, stats

from boldcast.store.home import Store
from boldcast.study.bold import prepare_bold
from boldcast.study.clock import BoldSource
from boldcast.study.recipe import BoldRecipe

RAW = 1000 + np.random.default_rng(0).normal(size=(41, 5)) + np.arange(41)[:, None]


def test_the_default_recipe_detrends_and_standardises():
    np.testing.assert_allclose(BoldRecipe().apply(RAW), stats.zscore(signal.detrend(RAW, axis=0)), atol=1e-5)


def test_averaging_joins_whole_groups_of_rows():
    prepared = BoldRecipe(detrend=False, standardize=False, average=4).apply(RAW)
    np.testing.assert_allclose(prepared[[0, -1]], [RAW[:4].mean(0), RAW[36:40].mean(0)], rtol=1e-6)
    assert len(prepared) == 10


def test_flat_and_nan_targets_are_marked_and_a_censored_row_keeps_its_place(tmp_path):
    raw = RAW.copy()
    raw[:, 1], raw[3, 2], raw[:, 3], raw[7] = 0.1, np.nan, np.arange(41), np.nan
    np.save(tmp_path / "bold.npy", raw)
    bold = prepare_bold(BoldSource((tmp_path / "bold.npy",)), BoldRecipe(), Store.configured())
    assert bold.usable_targets.tolist() == [True, False, False, False, True]
    assert np.flatnonzero(~bold.usable_rows).tolist() == [7]
    assert bold.load().shape == raw.shape


def test_the_cache_follows_the_content_and_the_recipe(tmp_path):
    def prepared(name, values, **recipe):
        np.save(tmp_path / name, values)
        return prepare_bold(BoldSource((tmp_path / name,)), BoldRecipe(**recipe), Store.configured()).path

    first = prepared("a.npy", RAW)
    assert prepared("moved.npy", RAW) == first
    assert first not in (prepared("a.npy", RAW[::-1]), prepared("a.npy", RAW, detrend=False))
