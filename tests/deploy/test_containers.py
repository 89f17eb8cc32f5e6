"""The image and the Compose file, as far as they can be checked without a container engine."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg2
import pytest
import requests
import yaml

from boldcast import network
from mlflow_server import free_port, postgres, running
from programs import output_of, require

PLAIN = {"PATH": os.environ["PATH"]}


@pytest.fixture
def instructions(repository):
    lines = (repository / "deploy/Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.fixture
def image_environment(instructions):
    return dict(pair.split("=", 1) for name, *pairs in instructions if name == "ENV" for pair in pairs)


@pytest.fixture
def folder(repository, tmp_path):
    require("docker-compose", packages="docker-compose")
    for name in ("deploy", "dashboards"):
        shutil.copytree(repository / name, tmp_path / name, ignore=shutil.ignore_patterns(".env"))
    return tmp_path / "deploy/compose"


def configured(folder, *options):
    output_of(folder / "make-secrets.sh")
    return yaml.safe_load(output_of("docker-compose", *options, "config", cwd=folder, env=PLAIN))["services"]


def test_the_image_gets_what_the_package_is_built_from_and_nothing_else(repository, instructions):
    project = tomllib.loads((repository / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {Path(path).parts[0] for path in (*wheel["packages"], *wheel["force-include"])}
    needed |= {project["project"]["readme"], "pyproject.toml", "constraints.txt", "LICENSE"}
    copied = {path for name, *paths in instructions if name == "COPY" and paths[0][0] != "-" for path in paths[:-1]}
    rules = (repository / ".dockerignore").read_text().splitlines()
    assert "*" in rules and {rule[1:] for rule in rules if rule.startswith("!")} == copied == needed


def test_the_image_reports_no_usage(image_environment):
    assert network.SILENT.items() <= image_environment.items()


def test_compose_refuses_to_start_without_any_one_secret(folder):
    output_of(folder / "make-secrets.sh")
    text = (folder / ".env").read_text()
    output_of(folder / "make-secrets.sh")
    assert (folder / ".env").read_text() == text and (folder / ".env").stat().st_mode & 0o777 == 0o600
    secrets = dict(re.findall(r"(\w+)=([0-9a-f]{48})\n", text))
    assert len(set(secrets.values())) == 6
    for name in secrets:
        env = PLAIN | {name: ""}
        done = subprocess.run(["docker-compose", "config"], cwd=folder, env=env, text=True, capture_output=True)
        assert done.returncode and "make-secrets.sh" in done.stderr, name


def test_compose_has_random_passwords_loopback_ports_and_files_that_exist(folder):
    services = configured(folder, "--file=compose.yaml", "--file=gpu.yaml")
    assert {name for name, service in services.items() if "ports" in service} == {"mlflow", "endpoints", "grafana"}
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all(Path(mount.split(":")[0]).exists() for mount in service["volumes"] if mount.startswith("/"))
        if build := service.get("build"):
            assert Path(build["context"], build["dockerfile"]).is_file()
        secrets = [value for name, value in service["environment"].items() if re.search("PASSWORD|TOKEN|SECRET", name)]
        assert secrets and all(f"={value}\n" in (folder / ".env").read_text() for value in secrets)


@contextmanager
def database_of(service):
    """What the postgres image makes of the service's variables. Yields the port."""
    user, password = (service["environment"][f"POSTGRES_{name}"] for name in ("USER", "PASSWORD"))
    with postgres() as uri:
        with closing(psycopg2.connect(uri.replace("+psycopg2", ""))) as connection:
            connection.autocommit = True
            connection.cursor().execute(f"CREATE USER {user} PASSWORD %s", [password])
            connection.cursor().execute(f"CREATE DATABASE {user} OWNER {user}")
        yield urlsplit(uri).port


@pytest.mark.slow
def test_composes_mlflow_command_serves_its_own_names_and_only_with_the_password(folder, image_environment, tmp_path):
    (folder / ".env").write_text("SERVER_NAME=lab.example.org")
    services, port = configured(folder), free_port()
    url, client = f"http://127.0.0.1:{port}", services["endpoints"]["environment"]
    with database_of(services["postgres"]) as database_port:
        here = {
            "PATH": f"{Path(sys.executable).parent}:{PLAIN['PATH']}",
            "HOME": str(tmp_path),
            "PGHOST": "127.0.0.1",
            "PGPORT": str(database_port),
            "MLFLOW_HOST": "127.0.0.1",
            "MLFLOW_PORT": str(port),
            "MLFLOW_ARTIFACTS_DESTINATION": str(tmp_path / "artifacts"),
            "MLFLOW_AUTH_CONFIG_PATH": str(folder / "mlflow-auth.ini"),
        }
        env = image_environment | services["mlflow"]["environment"] | here
        command, log = services["mlflow"]["command"], tmp_path / "mlflow.log"
        with running(command, log, lambda: requests.get(f"{url}/health", timeout=60).raise_for_status(), env=env):

            def create(name, password=client["MLFLOW_TRACKING_PASSWORD"], **headers):
                login = (client["MLFLOW_TRACKING_USERNAME"], password)
                address = f"{url}/api/2.0/mlflow/registered-models/create"
                return requests.post(address, json={"name": name}, auth=login, headers=headers, timeout=60).status_code

            assert create("a", Host=client["MLFLOW_TRACKING_URI"].removeprefix("http://")) == 200
            assert create("b", Host="lab.example.org:5000", Origin="http://lab.example.org:5000") == 200
            assert create("c", "password1234") == 401 and create("d", Host="other.example.org") == 403
    assert not list(tmp_path.rglob("*.db")) and env["PGPASSWORD"] not in log.read_text()
