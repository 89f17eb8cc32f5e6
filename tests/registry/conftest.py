import shutil

import pytest

from registered import open_client


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    home = tmp_path_factory.mktemp("empty")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOLDCAST_HOME", str(home))
        patch.chdir(home)
        open_client()
    return home / "mlflow/mlflow.db"


@pytest.fixture
def client(home, empty_database):
    """Of an empty embedded store, which is quicker to copy than to make."""
    (home / "mlflow").mkdir(parents=True)
    shutil.copy(empty_database, home / "mlflow")
    return open_client()
