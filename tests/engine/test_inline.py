"""Which work runs in the calling process, and that it gives what Ray does."""

import math
import os
import subprocess
import sys

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from boldcast.engine.executor import LONGEST_INLINE, Executor
from boldcast.errors import Problems
from boldcast.fitting.fitter import fittings
from boldcast.job.schema import read_job
from boldcast.monitoring import Metrics
from boldcast.network import SILENT
from boldcast.store.home import Store
from searches import history, search_here
from served import film_study
from studies import entry_of, overall, plan_here, planted_study, read_metrics, score, write_words

CALLER = """
import logging, os, signal
import optuna, torch
import boldcast

def state():
    levels = [logging.getLogger(name).level for name in ("", "optuna")], logging.root.manager.disable
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    ours = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW", "RAY", "HF_", "BOLDCAST"))}
    return ours, levels, handlers, torch.get_num_threads(), torch.get_rng_state().tolist()

before = state()
boldcast.tune("job.yaml")
boldcast.load("planted-net-01")
assert not (changed := [part for part, earlier in zip(state(), before) if part != earlier]), changed
assert logging.getLogger("mlflow").getEffectiveLevel() == logging.INFO
"""


def imported(command):
    return {line.rpartition("|")[2].strip() for line in command.stderr.splitlines()}


def test_a_small_ridge_search_needs_no_ray_and_gives_the_same_scores(tmp_path, cli):
    job = planted_study(tmp_path, subjects=["01", "02"]) | {"analyses": "ceiling", "search": {"lags": [1, 2, 3]}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    done = cli("tune", "job.yaml", "--out", "out", home=tmp_path / "own", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "ray" not in imported(done)
    scores = [score for _, _, score in history(*search_here(job))]
    assert pl.read_parquet("out/search.parquet")["score"].to_list() == pytest.approx(scores, abs=1e-5)
    metrics = read_metrics("out")
    assert overall(metrics, "r") == pytest.approx(score(job, "models.linear.lags=2"), abs=1e-5)
    assert overall(metrics, "ceiling") > 0.8


@pytest.mark.slow
def test_inline_and_ray_give_the_same_features_trials_and_scores(tmp_path, cli):
    features = {"text": {"kind": "sentence"}, "loud": {"kind": "envelope"}}
    models = {"linear": {"kind": "ridge", "pca": 4}, "net": {"kind": "mlp", "epochs": 7, "hidden": 16, "pca": 4}}
    job = film_study(tmp_path / "study", features, models) | {"analyses": ["significance"]}
    job["search"] = {"net.learning_rate": {"low": 1e-5, "high": 3e-2, "log": True}, "trials": 8, "parallel": 2}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    for way in ("auto", "ray"):
        arguments = ("tune", "job.yaml", "--out", way, "--set", f"resources.execution={way}")
        done = cli(*arguments, home=tmp_path / f"{way}-home", env={"PYTHONPROFILEIMPORTTIME": "1"})
        expected = {"ray.data", "ray.train", "ray.tune.search.optuna"} if way == "ray" else set()
        assert imported(done) & {"ray.data", "ray.train", "ray.tune.search.optuna"} == expected
    for table in ("features/text", "features/loud", "search.parquet", "scores.parquet"):
        inline, on_ray = (pl.read_parquet(f"{way}/{table}").drop("seconds", strict=False) for way in ("auto", "ray"))
        assert_frame_equal(inline, on_ray, abs_tol=2e-3)
    assert "stopped" in pl.read_parquet("ray/search.parquet")["state"]


@pytest.mark.parametrize(
    ("change", "is_inline"),
    [
        ("kind=ridge", True),
        ("kind=temporal", True),
        ("kind=noema", True),
        ("={kind: transformer, width: 2048, layers: 24}", False),
        ("={kind: mlp, seeds: 500}", False),
        ("kind=fatal_model:Fatal", False),
        ("kind=my_package:TwoRowsAgo", False),
    ],
)
def test_fits_are_inline_if_their_declared_cost_is_small(tmp_path, change, is_inline):
    override = f"models.linear{'' if change.startswith('=') else '.'}{change}"
    cost = sum(each.cost() for each in fittings(plan_here(planted_study(tmp_path), override)))
    assert (cost <= LONGEST_INLINE) == is_inline


@pytest.mark.parametrize(("seconds", "is_inline"), [(60, True), (7200, False)])
def test_pretrained_features_are_inline_if_there_are_few(tmp_path, seconds, is_inline):
    words = write_words(tmp_path / "words.tsv", [("word", onset, onset + 0.2) for onset in range(seconds)])
    entry = entry_of({"kind": "causal_lm", "step": 2}, words=words)
    assert (sum(shard.cost() for shard in entry.shards()) <= LONGEST_INLINE) == is_inline


@pytest.mark.parametrize(
    ("resources", "address", "small", "large"),
    [
        ({}, "", True, False),
        ({}, "head:6379", False, False),
        ({"gpus": 1}, "", False, False),
        ({"workers_per_fit": 2}, "", False, False),
        ({"execution": "ray"}, "", False, False),
        ({"execution": "inline"}, "head:6379", True, True),
    ],
)
def test_the_rule(tmp_path, monkeypatch, resources, address, small, large):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.delitem(sys.modules, "ray", raising=False)  # the tests' own may be running
    job = read_job(planted_study(tmp_path) | {"resources": resources}, (), Problems())
    executor = Executor(job, Store.configured(), tmp_path, Metrics())
    assert (executor.runs_inline(1), executor.runs_inline(math.inf)) == (small, large)


def test_a_job_leaves_its_callers_process_as_it_was(tmp_path):
    job = planted_study(tmp_path) | {"models": {"net": {"kind": "mlp", "epochs": 2}}, "resources": {"cpus": 1}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"search": {"hidden": [4, 8]}}))
    environment = {name: value for name, value in os.environ.items() if name not in SILENT}
    subprocess.run([sys.executable, "-c", CALLER], env=environment, check=True)
