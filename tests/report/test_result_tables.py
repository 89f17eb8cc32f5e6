import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

from analysed import results_of, table
from boldcast.fitting.result import bundle_folder, is_finished
from boldcast.models.samples import FeatureReader
from studies import bundle_of, fit_here, overall, planted_study, write_table, write_words

FIT = ["model", "variation", "subject", "fold", "seed"]
TWO = {"models": {"linear": {"kind": "ridge", "vary": {"features": [["a"]]}}}}


def test_the_drawn_numbers_equal_those_of_the_saved_model(tmp_path):
    job = planted_study(tmp_path) | {"split": {"test": ["s3", "s4"]}}
    results, (fit,) = results_of(job), fit_here(job)
    runs, reader = fit.cohort.layout.runs[3:], FeatureReader(fit.entries)
    predicted = [bundle_of(fit).module(each.features, each.present).numpy() for each in map(reader.at_rows, runs)]
    measured = [fit.cohort.subjects["01"].bold[rows.run].load() for rows in runs]

    groups = table("groups")
    assert groups.columns == [*FIT, "condition", "group", "target", "r", "mse"]
    for cell in ({"condition": "a", "group": "all"}, {"condition": "all", "group": "s4"}):
        np.testing.assert_allclose(groups.filter(**cell)["r"], stats.pearsonr(predicted[1], measured[1])[0], 1e-5)
        np.testing.assert_allclose(groups.filter(**cell)["mse"], np.square(predicted[1] - measured[1]).mean(0), 1e-5)

    best = results.scores.top_k(1, by="r")["target"].item()
    course = table("time_courses").filter(target=best, run="3")
    np.testing.assert_allclose(course["predicted"], predicted[0][:, int(best)], atol=1e-6)
    np.testing.assert_allclose(course["measured"], measured[0][:, int(best)])
    assert course["time"][:2].to_list() == [1, 3]

    for lag, r in table("lag_scores").select("lag", "r").iter_rows():
        shifted = np.vstack([np.roll(run, lag, axis=0) for run in predicted])
        assert r == pytest.approx(stats.pearsonr(shifted, np.vstack(measured))[0].mean(), abs=1e-5)
    assert json.loads(Path("out/results.json").read_text()) == {"notes": results.notes}


def test_a_late_test_run_moves_the_peak_of_the_lag_scores(tmp_path):
    job = planted_study(tmp_path)
    np.save(path := tmp_path / "data/01_s4.npy", np.roll(np.load(path), 3, axis=0))
    results_of(job)
    assert table("lag_scores").top_k(1, by="r")["lag"].item() == 3


def test_scores_by_group_are_thinned_but_those_by_condition_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr("boldcast.fitting.encoder_scores.GROUP_SCORES", 8)
    results_of(planted_study(tmp_path) | {"split": {"test": ["s3", "s4"]}})
    assert table("groups").filter(group="s3")["target"].to_list() == ["0", "2", "4", "6"]
    assert len(table("groups").filter(condition="a")) == 8


@pytest.mark.parametrize(
    ("subjects", "split", "unit", "units"),
    [("123", {"test": ["s4"]}, "subject", 3), ("12", {"folds": 5}, "run", 5), ("1", {"test": ["s4"]}, "block", 5)],
)
def test_models_are_compared_over_the_largest_unit_that_there_are_three_of(tmp_path, subjects, split, unit, units):
    metrics = results_of(planted_study(tmp_path, subjects) | TWO | {"split": split}).metrics
    (row,) = table("comparisons").to_dicts()
    assert (row["variation"], row["other_variation"], row["unit"], row["units"]) == ("base", "features=a", unit, units)
    gain = overall(metrics, "r", variation="base") - overall(metrics, "r", variation="features=a")
    assert 0 < row["low"] < row["difference"] == pytest.approx(gain)
    if unit != "block":
        scores = metrics.filter(metric="r", condition="all", group="all")
        by_unit = scores.pivot(
            "variation", index=unit.replace("run", "fold"), values="value", aggregate_function="mean"
        )
        expected = stats.ttest_rel(by_unit["base"], by_unit["features=a"]).confidence_interval()
        assert (row["low"], row["high"]) == pytest.approx(tuple(expected))


def test_decoders_list_what_they_retrieved_and_trained_models_their_curves(tmp_path):
    job = planted_study(tmp_path, targets=30)
    write_words(tmp_path / "words.tsv", [(f"w{n}", 2 * n + 0.5, 2 * n + 1) for n in range(80)])
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": f"s{n}", "words": "words.tsv"} for n in range(5)])
    decoder = {"kind": "ridge_decoder", "offset": 3, "vary": {"offset": [9]}}
    metrics = results_of(job | {"models": {"back": decoder, "net": {"kind": "mlp", "epochs": 3}}}).metrics
    retrieved = table("retrieved")
    assert retrieved["words"].to_list() == [f"w{start / 2:.0f}" for start in retrieved["start"]]
    assert retrieved["best_words"].to_list() == [f"w{start / 2:.0f}" for start in retrieved["best_start"]]
    assert ((retrieved["rank"] == 1) == (retrieved["start"] == retrieved["best_start"])).all()
    assert retrieved.filter(variation="base")["rank"].median() == 1 < retrieved["rank"].max()
    (row,) = table("comparisons").to_dicts()
    gain = overall(metrics, "top10", variation="base") - overall(metrics, "top10", variation="offset=9")
    assert 0 < row["low"] < row["difference"] == pytest.approx(gain)
    curves = table("training_curves")
    assert curves.columns == [*FIT, "epoch", "loss", "validation"]
    assert curves.filter(pl.col("loss") > 0, model="net", subject="01")["epoch"].to_list() == [1, 2, 3]


def test_a_fit_with_a_truncated_file_is_fitted_again(tmp_path):
    (fit,) = fit_here(job := planted_study(tmp_path))
    files = [fit.folder / name for name in ("manifest.json", "scores.safetensors", "groups.parquet")]
    for path in (*files, bundle_folder(fit) / "weights.safetensors"):
        for length in (0, path.stat().st_size - 3):
            path.write_bytes(path.read_bytes()[:length])
            assert not is_finished(fit)
            fit_here(job)
            assert is_finished(fit)
