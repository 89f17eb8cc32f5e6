"""The private names of MLflow that boldcast uses, and what MLflow is left free to do in a caller's process."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mlflow.exceptions import MlflowException

from boldcast.network import SILENT
from boldcast.registry.internals import http_status
from registered import fitted, register
from studies import planted_study

UNDOCUMENTED = r"_MLFLOW_|(from|import) (mlflow\.(?!(artifacts|entities|exceptions)\b)|starlette\.(routing|_))"


def run_python(script, **env):
    """Runs it without the settings that the tests themselves run under."""
    clean = {name: value for name, value in os.environ.items() if name not in {*SILENT, "CI", "PYTEST_CURRENT_TEST"}}
    done = subprocess.run([sys.executable, "-c", script], env=clean | env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_private_names_are_used_in_one_module(repository):
    files = (repository / "platform").rglob("*.py")
    users = [path for path in files if re.search(UNDOCUMENTED, path.read_text("utf-8"))]
    assert users == [repository / "platform/boldcast/registry/internals.py"]


def test_a_server_is_asked_once_with_the_login(monkeypatch):
    logins = []

    class Unavailable(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_error(503)

    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "mine")
    with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert http_status(f"http://127.0.0.1:{server.server_port}", "/any", 60) == 503
        server.shutdown()
    assert logins == ["Bearer mine"]


def test_a_server_that_hangs_is_given_up_on_in_time():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(MlflowException):
        start = time.monotonic()
        http_status(f"http://127.0.0.1:{silent.getsockname()[1]}", "/any", 0.2)
    assert time.monotonic() - start < 15


def test_the_pages_show_the_given_store_with_no_assistant_and_no_further_process(client, tmp_path):
    register(planted_study(tmp_path))
    script = f"""if True:
        import psutil
        from boldcast.registry.internals import pages_application

        app = pages_application({client.address.uri!r}, "file:///artifacts")
        pages, api = app.test_client(), "/ajax-api/2.0/mlflow"
        (model,) = pages.get(f"{{api}}/registered-models/search").json["registered_models"]
        assert model["name"] == "planted-linear-01"
        made = pages.post(f"{{api}}/experiments/create", json={{"name": "new"}}).json
        found = pages.get(f"{{api}}/experiments/get", query_string=made).json
        assert found["experiment"]["artifact_location"].startswith("file:///artifacts")
        assert pages.get(f"{{api}}/registered-models/search", headers={{"Host": "pages.invalid"}}).status_code == 403
        assert not [rule for rule in app.url_map.iter_rules() if "assistant" in rule.rule]
        assert not psutil.Process().children()
    """
    run_python(script, **SILENT)


def test_using_the_registry_contacts_nothing_and_leaves_no_setting_behind(tmp_path):
    fitted(job := planted_study(tmp_path))
    script = f"""if True:
        import logging, os, sys
        contacts = []

        def refuse(event, arguments):
            if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
                contacts.append(arguments)
                raise OSError("this test allows no connection")

        def settings():
            own = {{name: value for name, value in os.environ.items() if "MLFLOW" in name}}
            return own, logging.root.level, list(logging.root.handlers)

        sys.addaudithook(refuse)
        before = settings()
        import boldcast.registry
        from mlflow.telemetry import get_telemetry_client
        from boldcast.registry import catalogue, versions
        from registered import open_client, register

        register({job!r})
        versions.promote(client := open_client(), "planted-linear-01", "1", "best")
        catalogue.list_models(client), catalogue.job_file(client, "planted-linear-01")
        boldcast.load("planted-linear-01")
        assert get_telemetry_client() is None and not contacts, contacts
        assert settings() == before, settings()
    """
    run_python(script, PYTHONPATH=os.pathsep.join(sys.path))
