"""The scrape configuration, alerts and dashboards, with a real Prometheus."""

import json
import math
import re
import shutil
import time
from pathlib import Path

import pytest
import requests
import yaml

from mlflow_server import free_port, running
from programs import eventually, output_of, require
from served import film_study, running_server
from studies import fit_here

TOKEN = "a-token-for-this-test"


@pytest.fixture
def configuration(repository, tmp_path):
    require("prometheus", "promtool", packages="prometheus")
    folder = shutil.copytree(repository / "deploy/prometheus", tmp_path / "prometheus")
    (folder / "token").write_text(f"{TOKEN}\n")
    return folder / "prometheus.yml"


def panel_queries(repository):
    boards = [json.loads(path.read_text()) for path in repository.glob("dashboards/*.json")]
    assert {board["uid"] for board in boards} == {"boldcast-extraction", "boldcast-training", "boldcast-serving"}
    return [target for board in boards for panel in board["panels"] for target in panel["targets"]]


def test_promtool_accepts_the_configuration_and_each_alert_fires_when_it_should(configuration, repository):
    assert "SUCCESS" in output_of("promtool", "check", "config", configuration)
    cases = Path(__file__).with_name("alert_cases.yml")
    output_of("promtool", "test", "rules", cases)
    for alert in re.findall(r"alert: (\w+)", configuration.with_name("alerts.yml").read_text()):
        assert alert in cases.read_text() and alert in (repository / "docs/monitoring.md").read_text()


@pytest.mark.slow
def test_every_panel_shows_data_from_a_job_and_some_requests(configuration, repository, cli, home, tmp_path):
    ridge = {"kind": "ridge", "lags": [0]}
    job = film_study(tmp_path / "study", {"light": {"kind": "luminance"}}, {"linear": ridge | {"features": ["light"]}})
    fit_here(job)  # so that the job finds something in each cache
    job["features"]["loud"] = {"kind": "envelope"}
    job["models"]["net"] = {"kind": "mlp", "epochs": 2}
    job["resources"] = {"execution": "ray"}  # inline, its fits would end between two scrapes
    Path("job.yaml").write_text(yaml.safe_dump(job))

    def scrape(name, address):
        (configuration.parent / f"targets/{name}.yml").write_text(yaml.safe_dump([{"targets": [address]}]))

    def series(query):
        span = {"query": query.replace("$__rate_interval", "20s"), "start": start, "end": time.time(), "step": 1}
        reply = requests.get(f"{url}/api/v1/query_range", span, timeout=60).json()
        assert reply["status"] == "success", reply
        return reply["data"]["result"]

    def shows_data(target):
        named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        labelled = [one for one in series(target["expr"]) if named <= set(one["metric"])]
        values = [float(value) for one in labelled for _, value in one["values"]]
        # A queue is empty but for moments.
        return any(math.isfinite(value) and (value > 0 or "queue_depth" in target["expr"]) for value in values)

    def empty_panels():
        return [target["expr"] for target in panel_queries(repository) if not shows_data(target)]

    configuration.write_text(configuration.read_text().replace("scrape_interval: 5s", "scrape_interval: 1s"))
    (configuration.parent / "targets/endpoints.yml").write_text("[]")
    scrape("jobs", f"127.0.0.1:{(job_port := free_port())}")
    start, url = time.time(), f"http://{(address := f'127.0.0.1:{free_port()}')}"
    command = ["prometheus", f"--config.file={configuration}", f"--web.listen-address={address}"]
    command += [f"--storage.tsdb.path={tmp_path / 'series'}"]
    with running(command, Path("log"), lambda: requests.get(f"{url}/-/ready", timeout=60).raise_for_status()):
        eventually(lambda: series('up{job="boldcast-jobs"}'))
        cli("run", "job.yaml", env={"BOLDCAST_METRICS_PORT": str(job_port), "BOLDCAST_METRICS_LINGER": "3"})
        with running_server(home, TOKEN) as server:
            scrape("endpoints", server.url.removeprefix("http://"))
            eventually(lambda: series("boldcast_serve_model_loads_total"), lambda: series("up"))

            def use_and_look():
                clip = {"video": ("clip.mp4", (tmp_path / "study/s0.mp4").read_bytes())}
                assert server.post("film-linear-01", files=clip).status_code == 200
                assert server.post("film-linear-01", json={"features": {"light": [[]]}}).status_code == 422
                return not empty_panels()

            eventually(use_and_look, empty_panels, 90)
        for metric in set(re.findall(r"boldcast_\w+", configuration.with_name("alerts.yml").read_text())):
            assert series(metric), f"an alert reads {metric}, which nothing exports"
