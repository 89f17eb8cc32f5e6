import os
import signal
import time
from contextlib import suppress

import polars as pl
import psutil
import pytest
import yaml

import boldcast
from boldcast.job.document import read_document
from registered import open_client
from searches import history, search_here
from studies import overall, planted_study

pytestmark = pytest.mark.slow

DEADLINE = 300


def test_a_search_is_tracked_and_its_best_setting_is_registered_and_written(tmp_path, monkeypatch, ray_cluster):
    job = planted_study(tmp_path / "study", subjects=("01", "02"), lag=3)
    job["search"] = {"models.linear.lags": [1, 3, 5], "bold.detrend": [True, False]}
    handler = signal.getsignal(signal.SIGINT)
    results = boldcast.tune(job, "out")
    assert signal.getsignal(signal.SIGINT) is handler

    trials = pl.read_parquet("out/search.parquet")
    assert trials.columns == ["trial", "model", "score", "metric", "state", "seconds", "best", *job["search"]]
    (best,) = trials.filter("best").to_dicts()
    assert (len(trials), best["score"], best["models.linear.lags"]) == ((6, trials["score"].max(), "3"))
    assert overall(results.metrics, "r") > 0.7 and set(results.models) == {"planted-linear-01", "planted-linear-02"}
    assert boldcast.load("planted-linear-01").bundle.model.lags == [3]

    monkeypatch.setattr("boldcast.engine.cluster.connection.connected", None)  # nothing is left for Ray
    assert "search" not in read_document(tmp_path / "out/best.yaml")
    assert boldcast.run("out/best.yaml", "again").metrics.equals(results.metrics)
    assert boldcast.tune(job, "out").models == results.models

    client = open_client()
    runs = client.search_runs([client.get_experiment_by_name("planted").experiment_id])
    (parent,) = [run for run in runs if run.info.run_name == "search of linear"]
    nested = [run.data for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert parent.info.status == "FINISHED"
    assert sorted((int(run.params["trial"]), run.metrics["validation_r"]) for run in nested) == list(
        trials.select("trial", "score").rows()
    )


class Search:
    """A running `boldcast tune`, and every process that it has been seen to start."""

    def __init__(self, process, home):
        self.process, self.home, self.started = process, home, set()

    def wait_for_trials(self, more):
        count, deadline = len(list(self.home.glob("fits/*/trial-*.json"))) + more, time.monotonic() + DEADLINE
        while len(list(self.home.glob("fits/*/trial-*.json"))) < count:
            assert self.process.poll() is None, self.process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        self.started |= set(psutil.Process(self.process.pid).children(recursive=True))

    def workers(self):
        return [process for process in self.alive() if "ray::ImplicitFunc" in "".join(process.cmdline())]

    def alive(self):
        found = []
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def end(self, number):
        self.process.send_signal(number)
        return self.process.wait(DEADLINE)

    def check_nothing_is_left(self):
        output, deadline = self.process.communicate(timeout=DEADLINE)[0], time.monotonic() + DEADLINE
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.2)
        assert not self.alive() and "Traceback" not in output


def test_killed_workers_and_a_killed_or_interrupted_driver_change_nothing(tmp_path, home, cli, monkeypatch, request):
    job = planted_study(tmp_path / "study") | {
        "models": {"net": {"kind": "mlp", "epochs": 12, "lags": [2], "hidden": 16}},
        "search": {"learning_rate": {"low": 1e-5, "high": 3e-2, "log": True}, "trials": 48},
        "resources": {"cpus": 2, "execution": "ray"},
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))

    def start():
        process = cli("tune", "job.yaml", "--out", "out", wait=False)
        request.addfinalizer(process.kill)
        return Search(process, home)

    search = start()
    search.wait_for_trials(3)
    assert search.workers()
    for worker in search.workers():
        worker.kill()
    search.wait_for_trials(7)  # more than can be done while one of them is stuck
    assert search.end(signal.SIGINT) == 130
    search.check_nothing_is_left()
    search = start()
    search.wait_for_trials(2)
    assert search.end(signal.SIGKILL) == -signal.SIGKILL
    assert not (tmp_path / "out/search.parquet").exists()
    kept = {path: path.stat().st_mtime_ns for path in home.glob("fits/*/trial-*.json")}
    done = cli("tune", "job.yaml", "--out", "out")
    assert "Best of 48 trials" in done.stderr and "best.yaml" in done.stdout and "Tune" not in done.stdout
    assert kept == {path: path.stat().st_mtime_ns for path in kept}

    client = open_client()
    runs = client.search_runs([client.get_experiment_by_name("planted").experiment_id])
    assert sorted(int(run.data.params["trial"]) for run in runs if "boldcast.trial" in run.data.tags) == [*range(48)]

    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "undisturbed"))
    labels, states, scores = zip(*history(*search_here(job)), strict=True)
    trials = pl.read_parquet("out/search.parquet")
    assert trials.select("models.net.learning_rate").to_dicts() == list(labels) and tuple(trials["state"]) == states
    assert trials["score"].to_list() == pytest.approx(scores, abs=1e-4)
    search.check_nothing_is_left()  # last, since Ray takes up to a minute to miss a killed driver


def test_a_setting_that_keeps_killing_its_worker_is_given_up_by_name(tmp_path, cli, repository):
    job = planted_study(tmp_path / "study") | {"models": {"m": {"kind": "fatal_model:Fatal"}}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"search": {"fatal": [True, False]}}))
    paths = [str(repository / "tests/support"), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = cli("tune", "job.yaml", "--out", "out", env={"PYTHONPATH": os.pathsep.join(paths)})
    states = dict(pl.read_parquet("out/search.parquet").select("models.m.fatal", "state").rows())
    assert states == {"true": "failed", "false": "complete"}
    assert "models.m.fatal=true" in done.stdout and "killed its worker 2 times" in done.stdout
    assert "killed its worker 2 times" in (tmp_path / "out/report.html").read_text()
