"""The registry on a real `mlflow server`, with logins and PostgreSQL."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path

import numpy as np
import pytest
import requests
from mlflow import MlflowClient

import boldcast
from boldcast.registry.catalogue import describe, list_models
from boldcast.registry.recording import record_job
from boldcast.registry.registering import Registrar
from boldcast.registry.versions import download, find, promote
from mlflow_server import MLFLOW, free_port, lab_server, running
from registered import features_of, fitted, numbers, open_client, register
from studies import bundle_of, planted_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_server(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def server(lab, monkeypatch):
    monkeypatch.setattr("boldcast.registry.client.FIRST_ANSWER_SECONDS", 60)  # the machine may be busy
    for name, value in lab.login().items():
        monkeypatch.setenv(name, value)
    return lab


def versions_of(job):
    return [found for found in numbers(open_client()) if found[0].startswith(f"{job}-")]


def test_a_colleague_with_an_empty_home_uses_a_model_and_no_password_is_kept(server, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_USERNAME")
    monkeypatch.delenv("MLFLOW_TRACKING_PASSWORD")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := server.url.replace("://", f"://admin:{server.password}@"))
    job = planted_study(tmp_path / "study") | {"name": "shared"}
    assert register(job) == register(job) == {"shared-linear-01": 1}
    features = {name: values.tolist() for name, values in features_of(tmp_path / "study").items()}
    expected = boldcast.load("shared-linear-01").predict(features=features)
    assert np.corrcoef(expected[:, 0], np.load(tmp_path / "study/data/01_s4.npy")[:, 0])[0, 1] > 0.5
    (tmp_path / "study").rename(tmp_path / "gone")
    (tmp_path / "home").rename(tmp_path / "gone/home")

    env = {"MLFLOW_TRACKING_URI": uri, "HOME": str(tmp_path / "colleague")}
    commands = [("models", "promote", "shared-linear-01", 1, "best"), ("models", "list"), ("ui",)]
    commands += [("models", "show", "shared-linear-01@best", *option) for option in ([], ["--job"])]
    done = [cli(*command, home=tmp_path / "colleague/boldcast", env=env) for command in commands]
    said = "".join(each.stdout + each.stderr for each in done)
    assert all(part in said for part in ("best=1", f"pages: {server.url}", "test_r", "name: shared"))

    port = free_port()
    command = [MLFLOW, "models", "serve", "-m", "models:/shared-linear-01@best", "--env-manager", "local", "-p", port]
    env = os.environ | env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    with running(command, tmp_path / "log", lambda: requests.get(f"http://127.0.0.1:{port}/ping", timeout=5), env=env):
        reply = requests.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": features})
    np.testing.assert_allclose(reply.json()["predictions"], expected, atol=1e-6)

    client = open_client()
    said += repr(client.search_runs([client.get_experiment_by_name("shared").experiment_id]))
    assert server.password not in said + repr(client.search_model_versions())
    kept = [path for root in (tmp_path, server.folder / "artifacts") for path in root.rglob("*") if path.is_file()]
    assert not [path for path in kept if server.password.encode() in path.read_bytes()]


def test_jobs_on_several_hosts_register_together_and_twins_leave_one_version(server, tmp_path, monkeypatch):
    job = planted_study(tmp_path, subjects=["01", "02"])
    works = [fitted(job | {"name": name}) for name in ("twin", "twin", "twin", "other")]
    # Hosts share no lock, and here each has looked at the registry before any writes to it.
    monkeypatch.setattr("boldcast.registry.recording.writing_lock", nullcontext)
    barrier, look = threading.Barrier(len(works)), Registrar.__init__

    def look_and_wait(*arguments):
        look(*arguments)
        barrier.wait(120)

    with monkeypatch.context() as patch, ThreadPoolExecutor(len(works)) as threads:
        patch.setattr(Registrar, "__init__", look_and_wait)
        results = list(threads.map(lambda work: record_job(*work), works))
    assert results == [{f"{name}-linear-0{n}": 1 for n in (1, 2)} for name in ("twin", "twin", "twin", "other")]
    assert record_job(*works[0]) == results[0]
    assert versions_of("twin") == sorted(results[0].items()) and versions_of("other") == sorted(results[3].items())
    for fit in works[0][1]:
        loaded = boldcast.load(f"twin-linear-{next(iter(fit.cohort.subjects))}").bundle.module.state_dict()
        assert all((loaded[key] == value).all() for key, value in bundle_of(fit).module.state_dict().items())


def test_a_download_cut_short_is_fetched_again(server, tmp_path, capsys):
    register(planted_study(tmp_path) | {"name": "cut"})
    assert capsys.readouterr().out == ""
    features, client = features_of(tmp_path), open_client()
    expected, version = boldcast.load("cut-linear-01").predict(features=features), find(client, "cut-linear-01")
    weights = download(client, version) / "weights.safetensors"
    whole = weights.read_bytes()
    assert weights.stat().st_mode == (tmp_path / "runs.tsv").stat().st_mode
    for damage in (
        lambda: os.truncate(weights, 500),
        weights.unlink,
        lambda: weights.write_bytes(whole[:-4] + b"oops"),
    ):
        damage()
        np.testing.assert_array_equal(boldcast.load("cut-linear-01").predict(features=features), expected)
        assert weights.read_bytes() == whole

    weights.unlink()
    os.truncate(server.folder / "artifacts" / version.source.partition(":/")[2] / weights.name, 500)
    with pytest.raises(boldcast.WorkFailed, match="incomplete or damaged"):
        boldcast.load("cut-linear-01")
    client.delete_model_version(version.name, version.version)
    assert register(planted_study(tmp_path) | {"name": "cut"}) == {"cut-linear-01": 2}
    np.testing.assert_array_equal(boldcast.load("cut-linear-01").predict(features=features), expected)


def test_a_colleagues_study_with_the_same_job_name_is_refused_before_any_work(server, tmp_path, monkeypatch):
    register(planted_study(tmp_path / "mine") | {"name": "alike"})
    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "colleague"))
    with pytest.raises(boldcast.InputError, match="alike-linear-01 for a different study"):
        boldcast.run(planted_study(tmp_path / "theirs", seed=1) | {"name": "alike"})
    assert not (tmp_path / "colleague/bold").exists() and versions_of("alike") == [("alike-linear-01", 1)]


def test_a_wrong_login_and_a_lack_of_permission_are_named(server, tmp_path, monkeypatch):
    job = planted_study(tmp_path) | {"name": "owned"}
    register(job)
    user = {"username": "reader", "password": "a reader's password"}
    requests.post(f"{server.url}/api/2.0/mlflow/users/create", json=user, auth=("admin", server.password))
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "reader")
    with pytest.raises(boldcast.WorkFailed, match="did not accept the login"):
        boldcast.load("owned-linear-01")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", user["password"])
    assert boldcast.load("owned-linear-01").version == 1 and register(job) == {"owned-linear-01": 1}
    assert "owned-linear-01" in [model["name"] for model in list_models(open_client())]
    with pytest.raises(boldcast.WorkFailed, match="permission was denied"):
        promote(open_client(), "owned-linear-01", "1", "best")
    with pytest.raises(boldcast.WorkFailed, match=r"permission was denied.*fits are kept"):
        register(job, "models.linear.pca=2")
    assert register(job | {"name": "mine"}) == {"mine-linear-01": 1}


def test_a_server_that_hangs_midway_is_given_up_on_and_the_next_run_registers(server, tmp_path, monkeypatch):
    work, create = fitted(planted_study(tmp_path) | {"name": "hung"}), MlflowClient.create_model_version
    with ExitStack() as stack, monkeypatch.context() as patch:

        def freeze_and_create(*arguments, **options):
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
            stack.enter_context(server.frozen())
            return create(*arguments, **options)

        patch.setattr(MlflowClient, "create_model_version", freeze_and_create)
        with pytest.raises(boldcast.WorkFailed, match="next run registers"):
            record_job(*work)
    # The thawed server may yet carry out the requests that were given up on.
    assert record_job(*work) == record_job(*work) == {"hung-linear-01": 1}
    assert versions_of("hung") == [("hung-linear-01", 1)]


def test_processes_that_share_a_new_home_register_together(tmp_path):
    job = planted_study(tmp_path)
    fitted(job)
    script = "import json, sys, registered; print(registered.register(json.loads(sys.argv[1])))"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", script, json.dumps(job | {"name": name})], env=env)
        for name in ("twin", "twin", "other")
    ]
    assert [process.wait(300) for process in processes] == [0, 0, 0]
    assert numbers(open_client()) == [("other-linear-01", 1), ("twin-linear-01", 1)]


def test_postgresql_can_be_the_store_without_a_server(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.database)
    assert register(planted_study(tmp_path) | {"name": "direct"}) == {"direct-linear-01": 1}
    assert describe(open_client(), "direct-linear-01")["kind"] == boldcast.load("direct-linear-01").bundle.model.kind
