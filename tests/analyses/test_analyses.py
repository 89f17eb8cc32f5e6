from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import boldcast
from analysed import results_of, table
from downloads import lebel_tree
from simulation import smooth_noise
from studies import TR, delayed, overall, plan_here, planted_study, read_metrics, write_table

SIGNAL = np.repeat([0.0, 0.5, 1.0, 2.0], 12)  # against noise of 1
CEILINGS = SIGNAL[::12] / np.hypot(SIGNAL[::12], 1)


def graded_study(root, subjects=("01",)):
    def respond(a, b, subject):
        return delayed(a[:, np.arange(len(SIGNAL)) % 6], 2) * SIGNAL

    return planted_study(root, subjects, stimuli=3, rows=500, noise=1, respond=respond) | {"analyses": ["ceiling"]}


def by_level(scores, column):
    return scores[column].to_numpy().reshape(-1, 4, 12).mean(axis=(0, 2))


def assert_recovers(results, ceilings, source):
    assert by_level(results.scores, "ceiling")[1:] == pytest.approx(ceilings[1:], abs=0.04)
    assert by_level(results.scores, "r_normalised")[2:] == pytest.approx([1, 1], abs=0.07)
    assert np.isnan(results.scores["r_normalised"].to_numpy().reshape(-1, 4, 12)[:, 0]).mean() > 0.8
    assert overall(results.metrics, "r_normalised") == pytest.approx(1, abs=0.07)
    assert any(f"ceiling: from {source}" in note for note in results.notes)


@pytest.mark.parametrize("standardize", [True, False])
def test_the_ceiling_from_other_subjects_is_that_of_one_subject(tmp_path, standardize):
    job = graded_study(tmp_path, ["01", "02", "03"]) | {"bold": {"standardize": standardize}}
    for path in tmp_path.glob("data/02_*.npy"):
        np.save(path, 100 + 5 * np.load(path))
    results = results_of(job)
    assert_recovers(results, CEILINGS, "other subjects")
    reliable = results.scores.drop_nulls("r_normalised")
    assert reliable["r_normalised"].to_list() == pytest.approx(reliable["r"] / reliable["ceiling"])
    assert overall(results.metrics, "reliable_targets") == len(reliable) / 3 == pytest.approx(36, abs=2)
    assert overall(results.metrics, "ceiling") == pytest.approx(results.scores["ceiling"].mean())


def test_the_ceiling_from_repeats_follows_each_runs_onset(tmp_path):
    job, random = graded_study(tmp_path), np.random.default_rng(1)
    signal = delayed(np.load(tmp_path / "data/a_s2.npy")[:, np.arange(48) % 6], 2) * SIGNAL
    again = np.pad(signal, ((7, 0), (0, 0))) + random.normal(size=(507, 48))
    again[100] = np.nan
    np.save(tmp_path / "again.npy", again)
    runs = pl.read_csv(tmp_path / "runs.tsv", separator="\t", infer_schema=False).to_dicts()
    write_table(tmp_path / "runs.tsv", [*runs, runs[2] | {"run": "again", "bold": "again.npy", "onset": 7 * TR}])
    assert_recovers(results_of(job), CEILINGS, "repeats")


def test_the_ceiling_of_a_stored_mean_is_that_of_the_mean_unless_single_runs_are_tested_too(tmp_path):
    stories, random = ["first", "second", "third", "wheretheressmoke"], np.random.default_rng(0)
    study = lebel_tree(tmp_path / "lebel", dict.fromkeys(stories, 420))
    for story in stories:
        np.save(tmp_path / f"lebel/{story}.npy", cause := random.normal(size=(410, 1)))
        repeats = delayed(cause, 2)[5:-5] * SIGNAL / 2 + random.normal(size=(4, 400, 48)) + np.arange(400)[:, None] / 50
        with h5py.File(tmp_path / f"lebel/derivative/preprocessed_data/UTS01/{story}.hf5", "w") as file:
            file["data"] = repeats.mean(0) if story == stories[-1] else repeats[0]
            file["individual_repeats"] = repeats
    job = {
        "study": study,
        "features": {"cause": {"kind": "precomputed", "path": "{stimulus}.npy"}},
        "models": {"linear": {"kind": "ridge"}},
        "analyses": ["ceiling"],
    }
    assert_recovers(results_of(job | {"split": {"test": stories[-1:]}}), CEILINGS, "repeats")
    single = SIGNAL[::12] / np.hypot(SIGNAL[::12], 2)
    mixed = results_of(job | {"split": {"test": stories[-2:]}})
    assert_recovers(mixed, np.hypot(CEILINGS, single) / 2**0.5, "repeats")
    assert "only some test rows" in mixed.notes[-1]


def test_analyses_that_cannot_be_done_say_what_they_need(tmp_path):
    job = planted_study(tmp_path) | {"models": {"linear": {"kind": "ridge", "features": ["a"]}}}
    results = results_of(job | {"analyses": ["ceiling", "partition", "aso"]})
    assert [note.split()[0] for note in results.notes] == ["partition", "aso", "ceiling:"]
    assert results.scores["ceiling"].null_count() == 8
    with pytest.raises(boldcast.InputError, match="attribution: this is for decoders"):
        plan_here(job | {"analyses": ["attribution"]})


def test_significance_finds_the_responsive_targets_of_a_finished_sweep_without_refitting(tmp_path, home):
    job = graded_study(tmp_path) | {"models": {"linear": {"kind": "ridge", "vary": {"features": [["b"]]}}}}
    assert results_of(job | {"analyses": []}).scores.columns[-1] == "r"
    written = {path: path.stat().st_mtime_ns for path in home.glob("fits/*/manifest.json")}
    results = results_of(job | {"analyses": ["significance"]})
    assert written == {path: path.stat().st_mtime_ns for path in home.glob("fits/*/manifest.json")}
    passed = table("scores").with_columns(passed=pl.col("q") <= 0.05)
    assert by_level(passed.filter(variation="base"), "passed") == pytest.approx([0, 1, 1, 1], abs=0.1)
    assert not passed.filter(variation="features=b")["passed"].any()
    assert overall(results.metrics, "significant_targets", variation="base") == passed["passed"].sum()
    assert overall(results.metrics, "smallest_possible_p") <= passed["p"].min()


def test_one_strong_target_among_many_is_found_on_one_short_run(tmp_path):
    job = planted_study(tmp_path, respond=lambda a, b, _: np.pad(delayed(a[:, :1], 2), ((0, 0), (0, 99))))
    assert results_of(job | {"analyses": ["significance"]}).scores.filter(pl.col("q") <= 0.05)["target"][0] == "0"


@pytest.mark.parametrize("split", [{"folds": 5}, {"by": "time", "folds": 4}])
def test_folds_that_train_on_each_other_give_one_p_that_holds_its_error_rate(tmp_path, split):
    random = np.random.default_rng(1)
    job = planted_study(tmp_path, noise=0, respond=lambda *_: smooth_noise(random, (80, 1500), 0.6))
    scores = results_of(job | {"split": split, "analyses": ["significance"]}).scores
    pooled = scores.unique(["target", "p", "q"])
    assert len(pooled) == 1500 == len(scores) / split["folds"]
    assert 0.025 < (pooled["p"] <= 0.05).mean() < 0.07 and pooled["q"].min() > 0.05


def test_folds_together_find_more_than_one_fold_and_seeds_are_no_new_evidence(tmp_path):
    job = planted_study(tmp_path, targets=100, noise=2.5) | {"analyses": ["significance"]}
    alone = results_of(job).metrics
    models = {"linear": {"kind": "ridge"}, "again": {"kind": "ridge", "seeds": 2}}
    pooled = results_of(job | {"split": {"folds": 5}, "models": models})
    assert overall(pooled.metrics, "significant_targets") > 20 + overall(alone, "significant_targets")
    assert pooled.scores.n_unique(["target", "p"]) == 100 == len(pooled.scores) / 15


def shared_response(root, strengths, explained):
    """Two subjects, of whose response a model can reach the fraction `explained` in r."""

    def respond(a, b, subject):
        columns = np.arange(len(strengths)) % 6
        return delayed(explained * a[:, columns] + (1 - explained**2) ** 0.5 * b[:, columns], 2) * strengths

    job = planted_study(root, ["01", "02"], stimuli=2, rows=1500, noise=1, respond=respond)
    model = {"kind": "ridge", "features": ["a"], "lags": [2], "alphas": [1]}
    return job | {"analyses": ["ceiling"], "models": {"linear": model}}


@pytest.mark.parametrize("explained", [1, 0.5, 0])
def test_normalised_r_is_the_planted_fraction_among_weak_targets_and_pure_noise(tmp_path, explained):
    strengths = np.repeat([0.3, 0], [300, 900])  # ceilings of 0.29, of which about half can be told from zero
    job = shared_response(tmp_path, strengths, explained)
    clean, random = delayed(np.load(tmp_path / "data/a_s0.npy")[:, np.arange(1200) % 6], 2), np.random.default_rng(1)
    for subject in ("01", "02"):  # training almost without noise gives the best model that there is
        np.save(tmp_path / f"data/{subject}_s0.npy", clean + random.normal(0, 0.1, clean.shape))
    metrics = results_of(job).metrics
    assert overall(metrics, "r_normalised") == pytest.approx(explained, abs=0.07)
    assert 100 < overall(metrics, "reliable_targets") < 300
    assert overall(metrics, "ceiling_reliable") == pytest.approx(0.287, abs=0.025)


def test_pure_noise_has_no_normalised_r(tmp_path):
    results = results_of(shared_response(tmp_path, np.zeros(300), 1))
    assert overall(results.metrics, "r_normalised") is None and "none is reliable" in results.notes[-1]
    assert overall(results.metrics, "reliable_targets") < 2


def test_a_ceiling_is_measured_on_all_folds_together(tmp_path):
    results = results_of(graded_study(tmp_path, ["01", "02"]) | {"split": {"by": "time", "folds": 5}})
    assert_recovers(results, CEILINGS, "other subjects")
    assert results.scores.n_unique(["subject", "target", "ceiling"]) == 2 * 48


def test_the_levels_of_runs_that_are_not_standardised_do_not_enter_r(tmp_path):
    job = planted_study(tmp_path) | {"split": {"test": ["s3", "s4"]}, "bold": {"standardize": False}}
    before = results_of(job).metrics
    np.save(path := tmp_path / "data/01_s4.npy", np.load(path) + 100)
    after = results_of(job).metrics
    assert overall(after, "r") == pytest.approx(overall(before, "r"), abs=1e-4) and overall(after, "r") > 0.7
    assert overall(after, "mse") == pytest.approx(100**2 / 2, rel=0.05)


def test_partition_recovers_unique_and_shared_variance_and_reuses_a_written_variation(tmp_path):
    def respond(a, b, subject):
        b[:, 0] = a[:, 0]
        np.save(tmp_path / f"data/b_s{len(list(tmp_path.glob('data/01_*')))}.npy", b)
        return delayed(np.column_stack([a[:, 0], a[:, 1], b[:, 1]]), 2)

    job = planted_study(tmp_path, rows=800, noise=1, respond=respond) | {"analyses": ["partition"]}
    results = results_of(job | {"models": {"linear": {"kind": "ridge", "vary": {"features": [["b"]]}}}})
    assert results.scores["variation"].unique(maintain_order=True).to_list() == ["base", "features=b", "features=a"]
    parts = table("partition").pivot("part", index="target", values="variance")
    parts = parts.select("shared: a + b", "unique: a", "unique: b").to_numpy()
    np.testing.assert_allclose(parts, np.eye(3) / 2, atol=0.07)
    np.testing.assert_allclose(parts.sum(axis=1), results.scores.filter(variation="base")["r"] ** 2)
    assert parts.min() < 0
    results_of(job | {"analyses": []})
    assert not Path("out/partition.parquet").exists()


def test_the_gain_over_a_pulse_alone_is_reported(tmp_path):
    job = planted_study(tmp_path)
    runs = pl.read_csv(tmp_path / "runs.tsv", separator="\t", infer_schema=False).to_dicts()
    for n in range(5):
        pulse = np.load(tmp_path / f"data/b_s{n}.npy")[:, 0].repeat(20)
        write_table(tmp_path / f"pulse{n}.tsv", [{"time": at / 10, "pulse": value} for at, value in enumerate(pulse)])
    write_table(tmp_path / "runs.tsv", runs + [run | {"stimulus": f"p{run['run']}"} for run in runs])
    recordings = [{"stimulus": f"p{n}", "signal": f"pulse{n}.tsv"} for n in range(5)]
    write_table(tmp_path / "stimuli.tsv", [{"stimulus": f"s{n}"} for n in range(5)] + recordings)
    job["features"] = {"a": job["features"]["a"], "pulse": {"kind": "signal", "rate_hz": 10, "values": 2}}
    assert "`analyses: [partition]` gives the gain" in results_of(job).notes[-1]
    results = results_of(job | {"analyses": ["partition"]})
    gain = overall(results.metrics, "r", variation="base") - overall(results.metrics, "r", variation="features=pulse")
    assert f"over pulse alone is {gain:+.3f} (95% interval +" in results.notes[-1]


def test_aso_orders_models_over_their_seeds_in_each_condition(tmp_path):
    weak = {"kind": "mlp", "epochs": 1, "features": ["a"]}
    models = {"linear": {"kind": "ridge"}, "weak": weak | {"seeds": 3}, "once": weak}
    results_of(planted_study(tmp_path) | {"models": models, "analyses": ["aso"]})
    aso = table("aso")
    assert set(aso.select("metric", "condition").rows()) == {(m, c) for m in ("r", "mse") for c in ("all", "a")}
    assert aso.filter(model="linear", other_model="weak")["epsilon"].to_list() == [0] * 4
    assert aso.filter(model="weak")["epsilon"].min() > 0.95 and len(aso) == 8


@pytest.mark.slow
@pytest.mark.usefixtures("ray_cluster")
def test_a_whole_run_with_every_analysis_survives_a_damaged_ceiling(tmp_path, home):
    job = graded_study(tmp_path, ["01", "02"]) | {"analyses": ["significance", "ceiling", "partition", "aso"]}
    first = boldcast.run(job, "out")
    damaged, _ = home.glob("ceilings/*")
    damaged.write_bytes(b"PAR1")
    assert boldcast.run(job, "out").scores.equals(first.scores)
    assert table("scores").columns[-5:] == ["r", "p", "q", "ceiling", "r_normalised"]
    assert overall(read_metrics("out"), "ceiling") == pytest.approx(CEILINGS.mean(), abs=0.05)
