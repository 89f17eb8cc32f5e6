"""Registration that is killed, runs out of disk, meets a damaged file, or cannot reach its server."""

import errno
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import sqlalchemy
from mlflow import MlflowClient

import boldcast
from boldcast.fitting.result import bundle_folder, is_finished
from boldcast.registry.address import Address
from boldcast.registry.recording import record_job
from boldcast.registry.versions import download, find
from registered import features_of, fitted, numbers, open_client, register
from studies import planted_study

WRITES = (
    "create_experiment",
    "create_run",
    "log_batch",
    "set_terminated",
    "log_artifact",
    "create_registered_model",
    "create_model_version",
)


class Killed(BaseException):
    pass


def assert_recorded_once(client, versions, job="planted"):
    runs = client.search_runs([client.get_experiment_by_name(job).experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * (len(versions) + 1)
    (run, *_) = (run for run in runs if "test_r" in run.data.metrics)
    assert len(client.get_metric_history(run.info.run_id, "test_r")) == 1
    assert [found for found in numbers(client) if found[0].startswith(f"{job}-")] == sorted(versions.items())
    assert [boldcast.load(name).version for name in versions] == [1] * len(versions)


def test_a_rerun_completes_a_registration_that_stopped_after_any_write(client, tmp_path, monkeypatch):
    inputs, results, files = fitted(planted_study(tmp_path))
    left = [0]

    def counted(write):
        def call(*arguments, **options):
            result = write(*arguments, **options)
            left[0] -= 1
            if not left[0]:
                raise Killed
            return result

        return call

    for name in WRITES:
        monkeypatch.setattr(MlflowClient, name, counted(getattr(MlflowClient, name)))
    for writes in range(1, 13):
        inputs.job.name, left[0] = f"job{writes}", writes
        with pytest.raises(Killed):
            record_job(inputs, results, files)
        assert_recorded_once(client, record_job(inputs, results, files), inputs.job.name)
    assert left == [0]  # the twelfth write was the last, and the rerun after it made none


@pytest.mark.slow
def test_a_process_killed_while_it_makes_the_database_leaves_one_that_opens(home, tmp_path):
    script = """if True:
        import os, sqlalchemy
        from boldcast.registry.client import open_client
        from boldcast.store.home import Store

        @sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
        def die(connection, cursor, statement, *_):
            if "CREATE TABLE model_versions" in statement:
                os.kill(os.getpid(), 9)

        open_client(Store.configured())
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    versions = register(planted_study(tmp_path))
    assert_recorded_once(open_client(), versions)


@contextmanager
def full_database(monkeypatch):
    def forbid_growth(connection, _):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite keeps the pages that it has, and then says "full"

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", forbid_growth)
    yield "disk is full"
    sqlalchemy.event.remove(sqlalchemy.Engine, "connect", forbid_growth)


@contextmanager
def full_artifact_folder(monkeypatch):
    def copy_part(source, target, length=0):
        target.write(source.read(100))
        if source.name.endswith("safetensors"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        target.write(source.read())

    with monkeypatch.context() as patch:
        patch.setattr("shutil.copyfileobj", copy_part)
        yield "No space left"


@pytest.mark.parametrize("full", [full_database, full_artifact_folder])
def test_a_full_disk_is_named_and_the_next_run_registers(client, home, tmp_path, monkeypatch, full):
    work = fitted(planted_study(tmp_path, subjects=["01", "02", "03", "04"]))
    sqlite3.connect(home / "mlflow/mlflow.db").execute("VACUUM").connection.close()
    with full(monkeypatch) as cause, pytest.raises(boldcast.WorkFailed) as failure:
        record_job(*work)
    assert failure.match(f"{cause}.*The fits are kept")
    assert_recorded_once(client, record_job(*work))


@pytest.mark.parametrize("name", ["weights.safetensors", "bundle.json", "candidates.parquet"])
def test_a_file_cut_short_is_never_registered_or_loaded_and_a_rerun_restores_it(client, tmp_path, name):
    job = planted_study(tmp_path) | {"models": {"back": {"kind": "ridge_decoder"}}}
    work = fitted(job)
    (fit,) = work[1]
    os.truncate(path := bundle_folder(fit) / name, path.stat().st_size - 9)
    with pytest.raises(boldcast.InputError, match=f"{name} is missing, cut short"):
        boldcast.load(bundle_folder(fit))
    with pytest.raises(boldcast.WorkFailed, match="will be fitted again"):
        record_job(*work)
    assert numbers(client) == [] and not is_finished(fit)

    assert register(job) == {"planted-back-01": 1}
    os.truncate(download(client, find(client, "planted-back-01")) / name, 20)
    with pytest.raises(boldcast.WorkFailed, match="damaged; run its job again"):
        boldcast.load("planted-back-01")
    assert register(job) == {"planted-back-01": 1}
    assert boldcast.load("planted-back-01").is_decoder


class Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(503)


@contextmanager
def broken_server(state):
    """Yields its port."""
    if state == "failing":
        with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield server.server_port
            server.shutdown()
        return
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if state == "hanging":
            held.listen()
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("scheme", "state", "message"),
    [
        ("http", "down", "does not answer"),
        ("http", "hanging", "does not answer"),
        ("http", "failing", "HTTP 503"),
        ("postgresql+psycopg2", "down", "refused"),
        ("postgresql+psycopg2", "hanging", "timeout"),
    ],
)
def test_fits_outlast_a_server_that_cannot_be_reached(client, tmp_path, monkeypatch, capfd, scheme, state, message):
    job = planted_study(tmp_path)
    work = fitted(job)
    with broken_server(state) as port, monkeypatch.context() as patch:
        patch.setattr("boldcast.registry.client.FIRST_ANSWER_SECONDS", 1 if state == "hanging" else 60)
        patch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://ada:s3cret%21@127.0.0.1:{port}")
        with pytest.raises(boldcast.WorkFailed) as failure:
            record_job(*work)
    assert failure.match(f"(?s)at {scheme.replace('+', '.')}://127.0.0.1:{port}.*{message}.*next run registers")
    assert "s3cret" not in str(failure.getrepr(style="native")) + "".join(capfd.readouterr())
    assert all(map(is_finished, work[1])) and record_job(*work) == {"planted-linear-01": 1}
    assert np.isfinite(boldcast.load("planted-linear-01").predict(features=features_of(tmp_path))).all()


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ada:s3cret@lab.invalid:5000/mlflow", "https://lab.invalid:5000/mlflow"),
        ("postgresql://ada:s3cret@/x@lab.invalid/db", "postgresql://lab.invalid/db"),
        ("postgresql://lab.invalid/db?user=ada&password=s3cret", "postgresql://lab.invalid/db"),
        ("ada:s3cret@lab.invalid", "lab.invalid"),
        ("http://lab.invalid:5000", "http://lab.invalid:5000"),
        ("sqlite:////home/ada@lab/mlflow.db", "sqlite:////home/ada@lab/mlflow.db"),
    ],
)
def test_an_address_is_shown_without_its_password(uri, shown):
    assert str(Address(uri)) == shown
    assert "s3cret" not in Address(uri).without_password(f"cannot open {uri}") + repr(Address(uri))
