import csv

import numpy as np
import pytest

from boldcast.errors import WorkFailed
from boldcast.job.document import preset, read_document
from boldcast.search.draft import Draft
from boldcast.search.experiment import best_draft, chosen
from boldcast.search.trial import TrialResult, bars_from
from boldcast.study.simulated import simulate_study
from searches import best_of, history, search_here, started, waves_of
from studies import delayed, fit_here, gather_inputs, metrics_of, overall, planted_study, score, write_table

NETWORK = {
    "models": {"net": {"kind": "mlp", "epochs": 7, "lags": [2], "hidden": 16}},
    "search": {"learning_rate": {"low": 1e-5, "high": 3e-2, "log": True}, "trials": 9, "parallel": 2},
}


def has_work(job):
    return any(started(experiment).next_trial() for experiment in next(waves_of(job)))


def test_the_planted_lag_is_found_and_its_score_is_that_of_a_plain_run(tmp_path):
    job = planted_study(tmp_path, lag=3, stimuli=6) | {"search": {"lags": {"low": 0, "high": 5}}}
    (experiment,) = search_here(job)
    assert sorted(labels["models.linear.lags"] for labels, _, _ in history(experiment)) == list("012345")
    assert best_of(experiment) == {"models.linear.lags": "3"}
    plain = score(job, "models.linear.lags=3", "split={test: s4, exclude: s5}")
    assert experiment.results[experiment.best].score == pytest.approx(plain, abs=1e-6) and plain > 0.7


def test_a_decoders_offset_is_found(tmp_path):
    job = planted_study(tmp_path, lag=3, targets=24, noise=0.1) | {"search": {"offset": [1, 3, 5, 7]}}
    (experiment,) = search_here(job, "models={decoder: {kind: ridge_decoder}}")
    assert (experiment.search.metric, best_of(experiment)) == ("median_relative_rank", {"models.decoder.offset": "5"})


def test_the_other_models_are_searched_with_the_chosen_feature(tmp_path):
    job = planted_study(tmp_path)
    for number in range(5):
        np.save(tmp_path / f"data/noise_s{number}.npy", np.random.default_rng(9 + number).normal(size=(80, 6)))
    job["features"]["a"]["path"] = "data/noise_{stimulus}.npy"
    job["models"]["second"] = {"kind": "ridge", "features": ["a"]}
    paths = ["data/noise_{stimulus}.npy", "data/a_{stimulus}.npy"]
    first, second = search_here(job | {"search": {"a.path": paths, "lags": [1, 2], "bold.detrend": [True, False]}})
    assert best_of(first)["features.a.path"] == paths[1] and second.results[second.best].score > 0.4


@pytest.mark.parametrize("split", ["{test: s5}", "{folds: [s0, s5]}", "{by: subject, test: '03'}"])
def test_other_test_data_changes_no_trial(tmp_path, split):
    job = planted_study(tmp_path, subjects=("01", "02", "03"), stimuli=6) | {"search": {"lags": [1, 2, 3]}}
    (before,) = search_here(job, f"split={split}")
    patterns = ["03_*"] if "subject" in split else ["*_s5.npy", *(["*_s0.npy"] if "s0" in split else [])]
    for path in (path for pattern in patterns for path in tmp_path.glob(f"data/{pattern}")):
        np.save(path, 100 * np.roll(np.load(path), 1, axis=0) ** 3)
    (after,) = search_here(job, f"split={split}")
    assert after.keys != before.keys and history(after) == history(before)


@pytest.mark.slow
def test_weak_trials_stop_and_neither_timing_nor_caches_change_a_search(tmp_path, home, monkeypatch):
    job = planted_study(tmp_path) | NETWORK
    (experiment,) = search_here(job)
    stopped = [result for result in experiment.results.values() if result.state == "stopped"]
    assert stopped and all(len(result.losses) in (3, 6) and result.score is None for result in stopped)
    assert len(list(home.glob("fits/*/manifest.json"))) == 9 - len(stopped)
    assert not [*home.glob("fits/*/bundle"), *home.glob("fits/*/checkpoint*")]
    assert not has_work(job)

    record = next(home.glob("fits/*/trial-*.json"))
    record.write_bytes(record.read_bytes()[:10])
    assert has_work(job) and history(*search_here(job)) == history(experiment)

    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "other"))
    (whole,) = search_here(job, "search.stop_early=false")
    assert {state for _, state, _ in history(whole)} == {"complete"}
    assert history(*search_here(job, backwards=True)) == history(experiment)


def test_folds_that_test_every_row_each_choose_by_their_own_training_rows(tmp_path):
    job = planted_study(tmp_path, stimuli=8) | {"split": {"folds": 2}, "analyses": ["partition"]}
    job["search"] = {"lags": [2, 4], "b.path": ["data/b_{stimulus}.npy", "data/a_{stimulus}.npy"]}
    job["models"] |= {
        "other": {"kind": "ridge", "features": ["b"]},
        "both": {"kind": "ensemble", "members": ["linear"]},
    }
    job["models"]["linear"]["vary"] = {"pca": [3], "features": [["a"]]}
    first, _, second, _ = search_here(job)
    for number in range(4):  # fold 0 tests on these, and fold 1 trains on them
        np.save(tmp_path / f"data/01_s{number}.npy", delayed(np.load(tmp_path / f"data/01_s{number}.npy"), 2))
    first_after, _, second_after, _ = experiments = search_here(job)
    assert history(first_after) == history(first) and history(second_after) != history(second)

    best = best_draft(Draft.of(job, ()), experiments)
    recorded = gather_inputs(best.source, best.overrides).job.document()
    fits = [fit for fit in fit_here(recorded) if fit.name == "linear"]
    assert {(fit.fold, *fit.model.lags) for fit in fits} == {(0, 2), (1, 4)} and len(fits) == 8
    assert recorded["models"]["other"]["by_fold"][1] == {"lags": "4", "b.path": "data/b_{stimulus}.npy"}


def test_a_bar_is_the_median_of_the_trials_that_got_so_far():
    earlier = [
        TrialResult("complete", 0, losses=[9, 4, 5, 1]),
        TrialResult("complete", 0, losses=[8, 2, 3]),  # out of patience, so its best stands
        TrialResult("stopped", losses=[9, 7]),
        TrialResult("failed"),
    ]
    assert bars_from(earlier, grace=2) == {2: 4, 4: 1.5} and bars_from(earlier[:1], grace=2) == {}


def test_a_failed_trial_does_not_end_the_search(tmp_path):
    job = planted_study(tmp_path) | NETWORK | {"search": {"learning_rate": [1e-3, 1e30]}}
    (experiment,) = search_here(job)
    assert best_of(experiment) == {"models.net.learning_rate": "0.001"}
    assert "diverged" in experiment.results[1 - experiment.best].failure.cause
    with pytest.raises(WorkFailed, match="every trial of net failed"):
        best_of(*search_here(job, "search.learning_rate=[1e30]"))


SMALL = {
    "movie-search": [
        "features.video={kind: luminance}",
        "features.audio={kind: mfcc}",
        "models.attention.epochs=2",
        "search.trials=3",
    ],
    "noema-search": [
        "bold.average=1",
        "features={text: {kind: word_rate}, audio: {kind: mfcc}, speech: {kind: envelope}}",
        "search.space.width=[8, 16]",
        "search.trials=2",
        *(f"models.{name}.epochs=1" for name in ("noema", "context_mlp", "mlp", "mindeye_mlp")),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_shipped_search_runs(tmp_path, name):
    """On a simulated study with the real one's names and sessions. Only the pretrained models and sizes are swapped."""
    simulate_study(tmp_path, films=6, stories=4, duration=40)
    names = {"film6": "s06e01a", "story1": "bourne01", "story2": "figures01", "story3": "life01", "story4": "wolf01"}
    for table in (tmp_path / "stimuli.tsv", tmp_path / "runs.tsv"):
        rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
        order = sorted({row.get("run", "") for row in rows})
        for row in rows:
            row |= {"session": 14 + order.index(row["run"])} if "run" in row else {}
            row["stimulus"] = names.get(row["stimulus"], row["stimulus"])
        write_table(table, rows)
    search = next(waves_of(preset(name), f"study={{format: table, root: {tmp_path}}}", *SMALL[name][:2]))[0].search
    assert len(search.space) == {"movie-search": 2, "noema-search": 5}[name]
    experiments = search_here(preset(name), f"study={{format: table, root: {tmp_path}}}", *SMALL[name])
    assert [experiment.name for experiment in experiments] == list(read_document(preset(name))["models"])
    assert {state for experiment in experiments for _, state, _ in history(experiment)} == {"complete"}
    best = experiments[0].draft.having(chosen(experiments))
    metrics = metrics_of(fit_here(best.source, *best.overrides))
    assert all(
        np.isfinite(overall(metrics, experiment.search.metric, model=experiment.name)) for experiment in experiments
    )
