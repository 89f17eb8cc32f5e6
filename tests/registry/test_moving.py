"""A home that is moved, copied, or seen under two paths, with its registered models."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
from typer.testing import CliRunner

import boldcast
from boldcast.cli.main import app
from boldcast.registry.client import experiment_id, writing_lock
from boldcast.registry.versions import download, find
from boldcast.store.home import Store
from registered import features_of, numbers, open_client, register
from studies import planted_study

NAME = "planted-linear-01"
ODD = "my lab's 100% é #1 & more?"


def models(*arguments):
    return CliRunner().invoke(app, ["models", *arguments], catch_exceptions=False).stdout


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def sources(home):
    with closing(sqlite3.connect(home / "mlflow/mlflow.db")) as database:
        return [source for (source,) in database.execute("SELECT source FROM model_versions ORDER BY version")]


@pytest.fixture
def job(client, tmp_path):
    """It has been run in `home`."""
    register(job := planted_study(tmp_path / "study"))
    return job


@pytest.fixture
def features(job):
    return features_of(job["study"]["root"])


@pytest.fixture
def expected(features):
    return boldcast.load(NAME).predict(features=features)


@pytest.mark.parametrize(("how", "name"), [("moved", "new"), ("moved", ODD), ("copied", "new"), ("copied", "a%20b")])
def test_models_go_with_their_home(job, features, expected, home, tmp_path, monkeypatch, how, name):
    resolved = models("show", NAME, "--job")
    shutil.copytree(home, new := tmp_path / name)
    if how == "moved":
        shutil.rmtree(home)
    else:
        assert register(job, "models.linear.pca=1") == {NAME: 2}
        for path in (*home.rglob("*.safetensors"), *home.rglob("job.yaml")):
            path.write_text("changed")
    original = contents(home)
    monkeypatch.setenv("BOLDCAST_HOME", str(new))

    assert NAME in models("list")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", open_client().address.uri)
    if "%20" not in name:  # MLflow's loader decodes a path twice
        np.testing.assert_array_equal(mlflow.pyfunc.load_model(f"models:/{NAME}/1").predict(features), expected)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    np.testing.assert_array_equal(boldcast.load(NAME).predict(features=features), expected)
    assert models("show", NAME, "--job") == resolved
    artifacts = contents(new / "mlflow/artifacts")
    assert register(job) == {NAME: 1} and contents(new / "mlflow/artifacts") == artifacts

    assert register(job, "models.linear.pca=2") == {NAME: 2}
    client = open_client()
    assert download(client, find(client, NAME)).is_relative_to(new) and numbers(client) == [(NAME, 1), (NAME, 2)]
    assert contents(home) == original and home.exists() == (how == "copied")


def test_a_home_can_begin_at_an_odd_path_and_leave_it(tmp_path, monkeypatch):
    monkeypatch.setenv("BOLDCAST_HOME", str(odd := tmp_path / "mlflow/artifacts" / ODD))
    assert register(planted_study(tmp_path / "study")) == {NAME: 1}
    monkeypatch.setenv("BOLDCAST_HOME", str(odd.rename(tmp_path / "plain").parent / "study/../plain"))
    assert boldcast.load(NAME).version == 1 and "name: planted" in models("show", NAME, "--job")
    assert register(planted_study(tmp_path / "study"), "models.linear.pca=2") == {NAME: 2}
    assert not list((tmp_path / "mlflow/artifacts").iterdir())


def test_the_homes_database_is_followed_under_any_of_its_names(job, home, tmp_path, monkeypatch):
    monkeypatch.setenv("BOLDCAST_HOME", str(new := home.rename(tmp_path / "new")))
    (tmp_path / "link").symlink_to(new)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/link/mlflow/mlflow.db")
    assert register(job, "models.linear.pca=2") == {NAME: 2} and boldcast.load(f"{NAME}/1").version == 1
    assert not home.exists()


def test_a_home_without_files_is_followed_too(client, home, tmp_path, monkeypatch):
    experiment_id(client, "planted")
    monkeypatch.setenv("BOLDCAST_HOME", str(home.rename(tmp_path / "new")))
    assert register(planted_study(tmp_path / "study")) == {NAME: 1} and not home.exists()


def test_a_read_only_copy_loads(client, home, tmp_path):
    register(planted_study(tmp_path / "study", width=100, targets=600))
    features = features_of(tmp_path / "study")
    np.savez(tmp_path / "features.npz", **features)
    expected, new = boldcast.load(NAME).predict(features=features), home.rename(tmp_path / "copy")
    assert next((new / "mlflow").rglob("*.safetensors")).stat().st_size > 2**20  # so its hash is worth keeping
    script = f"""if True:
        import os, boldcast, numpy
        from boldcast.cli.main import app

        assert not os.access(os.environ["BOLDCAST_HOME"], os.W_OK)
        numpy.save("predicted.npy", boldcast.load("{NAME}").predict(features=dict(numpy.load("features.npz"))))
        app(["models", "show", "{NAME}", "--job"])
    """
    as_any_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", new], check=True)
    try:
        env = os.environ | {"BOLDCAST_HOME": str(new)}
        done = subprocess.run([*as_any_user, sys.executable, "-c", script], env=env, text=True, capture_output=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", new], check=True)
    assert done.returncode == 0 and "name: planted" in done.stdout, done.stderr
    np.testing.assert_allclose(np.load("predicted.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("through", ["variable", "link"])
def test_a_database_outside_the_home_is_never_rewritten(job, home, tmp_path, monkeypatch, through):
    shutil.copytree(home, new := tmp_path / "new")
    if through == "link":
        (new / "mlflow/mlflow.db").unlink()
        (new / "mlflow/mlflow.db").symlink_to(home / "mlflow/mlflow.db")
    else:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow/mlflow.db")
    before = (home / "mlflow/mlflow.db").read_bytes()
    monkeypatch.setenv("BOLDCAST_HOME", str(new))
    assert register(job) == {NAME: 1} and boldcast.load(NAME).version == 1
    assert (home / "mlflow/mlflow.db").read_bytes() == before


def test_files_that_another_home_registered_in_this_database_stay_there(job, home, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("BOLDCAST_HOME", str(tmp_path / "colleague"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow/mlflow.db")
        register(job | {"name": "theirs"})
    monkeypatch.setenv("BOLDCAST_HOME", str(home.rename(tmp_path / "new")))
    client = open_client()
    assert download(client, find(client, "theirs-linear-01")).is_relative_to(tmp_path / "colleague")
    assert download(client, find(client, NAME)).is_relative_to(tmp_path / "new")


def test_a_home_under_two_paths_names_the_writers_path_while_it_writes(job, home, tmp_path):
    from boldcast.registry.client import open_client as open_at

    (mount := tmp_path / "mount").symlink_to(home)
    client = open_client()
    open_at(Store.at(mount))  # between a job's opening the registry and its writing
    assert sources(home)[0].startswith(mount.as_uri())
    mount.unlink()  # as the job, outside the container, sees it
    assert download(client, find(client, NAME)).is_relative_to(home)
    mount.symlink_to(home)
    with ThreadPoolExecutor(1) as threads:
        with writing_lock(client.store):
            reader = threads.submit(open_at, Store.at(mount))
            assert not wait([reader], timeout=1).done
            assert sources(home)[0].startswith(home.as_uri())
        reader.result()
    mount.unlink()
    assert register(job, "models.linear.pca=2") == {NAME: 2} and not mount.exists()
    assert [model["latest"] for model in json.loads(models("list", "--json"))] == [2]
    assert all(Path(source.removeprefix("file://")).is_dir() for source in sources(home))
