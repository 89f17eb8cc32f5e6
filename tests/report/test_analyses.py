from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import boldcast
from analysed import results_of, table
from downloads import lebel_tree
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
    assert abs(by_level(results.scores, "r_normalised")[0]) < 0.1
    assert any(f"ceiling: from {source}" in note for note in results.notes)


@pytest.mark.parametrize("standardize", [True, False])
def test_the_ceiling_from_other_subjects_is_that_of_one_subject(tmp_path, standardize):
    job = graded_study(tmp_path, ["01", "02", "03"]) | {"bold": {"standardize": standardize}}
    for path in tmp_path.glob("data/02_*.npy"):
        np.save(path, 100 + 5 * np.load(path))
    results = results_of(job)
    assert_recovers(results, CEILINGS, "other subjects")
    floored = results.scores.filter(pl.col("ceiling") < 0.25)
    assert floored["r_normalised"].to_list() == pytest.approx(4 * floored["r"])
    assert overall(results.metrics, "floored_targets") == len(floored) / 3 > 8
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
    assert overall(results.metrics, "smallest_possible_p") == pytest.approx(passed["p"].min())


def test_a_note_says_when_there_are_too_few_shifts(tmp_path):
    job = planted_study(tmp_path, respond=lambda a, b, _: np.pad(delayed(a[:, :1], 2), ((0, 0), (0, 99))))
    (note,) = results_of(job | {"analyses": ["significance"]}).notes
    assert "p cannot go below 0.013" in note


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
