import os
import subprocess
import sys
from pathlib import Path

import pytest

from boldcast import network

os.environ.update(network.SILENT)
os.environ.setdefault("SVT_LOG", "0")
for shared_service in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(shared_service, None)
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in network.SILENT}
REPOSITORY = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BOLDCAST_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def real_data():
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real recordings in ../shared/data are not here")
    return folder


@pytest.fixture(scope="session")
def ray_cluster():
    from boldcast.engine.cluster.connection import connected
    from boldcast.job.schema import Resources

    with connected(Resources(cpus=2)) as capacity:
        yield capacity


@pytest.fixture(scope="session")
def cli():
    """Runs the installed command as a user would, without the settings that the tests themselves run under."""

    def run(*arguments, home=None, status=0, env=None, wait=True):
        command = [Path(sys.executable).with_name("boldcast"), *map(str, arguments)]
        env = (
            CLEAN_ENVIRONMENT
            | {"BOLDCAST_HOME": str(home or os.environ["BOLDCAST_HOME"]), "COLUMNS": "150"}
            | (env or {})
        )
        if not wait:
            return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        done = subprocess.run(command, env=env, text=True, capture_output=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
