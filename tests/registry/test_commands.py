"""`boldcast models` and `boldcast ui`."""

import json
import re
import signal
import socket

import psutil
import pytest
import requests
import yaml
from typer.testing import CliRunner

import boldcast
from boldcast.cli.main import app
from registered import register
from studies import planted_study


def models(*arguments):
    return CliRunner().invoke(app, ["models", *arguments], catch_exceptions=False).stdout


def test_models_are_listed_shown_and_promoted(client, tmp_path):
    assert "run a job first" in models("list")
    job = planted_study(tmp_path)
    job["models"]["back"] = {"kind": "ridge_decoder"}
    register(job)
    register(job, "models.linear.pca=2")
    assert models("promote", "planted-linear-01", "latest", "best") == "planted-linear-01@best is version 2.\n"
    assert "is version 1; it was 2" in models("promote", "planted-linear-01", "1", "best")
    assert boldcast.load("planted-linear-01@best").version == 1

    r = json.loads(models("show", "planted-linear-01", "--json"))["scores"]["test_r"]
    _, back, linear = models("list").splitlines()
    assert linear.split() == ["planted-linear-01", "ridge", "2", "r", f"{r:.3f}", "best=1"] and "top-10" in back
    assert [model["name"] for model in json.loads(models("list", "back", "--json"))] == ["planted-back-01"]
    shown = models("show", "planted-linear-01@best")
    for part in ("planted-linear-01/1", "test_r", "a: kind=precomputed", "stimuli s4", "320 rows", "boldcast 0."):
        assert part in shown
    assert register(yaml.safe_load(models("show", "planted-linear-01", "--job")))["planted-linear-01"] == 2

    for arguments, message in {
        ("show", "planted-linaer-01"): "did you mean 'planted-linear-01'",
        ("show", "x' or name like '%"): "no model",
        ("show", ""): "no model",
        ("show", "planted-linear-01@worst"): "no alias 'worst'",
        ("show", "planted-linear-01@"): "no alias",
        ("show", f"planted-linear-01/{10**30}"): "no version",
        ("promote", "planted-linear-01", "3", "best"): "no version '3'; its latest version is 2",
        ("promote", "planted-linear-01", "best", "1"): "no version 'best'",
        ("promote", "planted-linear-01/1", "1", "best"): "not a model's name",
        ("promote", "planted-linear-01", "1", "latest"): "cannot be an alias",
        ("promote", "planted-linear-01", "1", "v2"): "cannot be an alias",
        ("promote", "planted-linear-01", "1", "my best"): "cannot be an alias",
    }.items():
        with pytest.raises(boldcast.InputError, match=message):
            models(*arguments)


@pytest.mark.slow
def test_the_pages_show_the_store_on_loopback_without_telemetry(client, cli, tmp_path):
    register(planted_study(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another" in cli("ui", "--port", taken.getsockname()[1], status=2).stderr
    command = cli("ui", "--port", 0, wait=False)
    try:
        url = re.search(r"http://\S+", command.stdout.readline())[0]
        listening = [link.laddr.ip for link in psutil.Process(command.pid).net_connections() if link.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert "<title>MLflow" in requests.get(url).text
        (found,) = requests.get(f"{url}/ajax-api/2.0/mlflow/registered-models/search").json()["registered_models"]
        assert "test_r" in found["latest_versions"][0]["description"]
        assert requests.get(f"{url}/ajax-api/3.0/mlflow/ui-telemetry").json()["disable_ui_telemetry"] is True
        assert requests.get(url, headers={"Host": "pages.invalid"}).status_code == 403

        alias = {"name": found["name"], "alias": "picked", "version": "1"}
        requests.post(f"{url}/ajax-api/2.0/mlflow/registered-models/alias", json=alias).raise_for_status()
        assert boldcast.load("planted-linear-01@picked").version == 1
        assert register(planted_study(tmp_path), "models.linear.pca=2") == {"planted-linear-01": 2}
        command.send_signal(signal.SIGTERM)
        assert "Traceback" not in command.communicate(timeout=60)[0]
    finally:
        command.kill()
    assert not list(tmp_path.glob("ml*"))
