"""Opening the MLflow store: embedded SQLite, unless `MLFLOW_TRACKING_URI` names another."""

import os

from filelock import FileLock
from mlflow import MlflowClient

from boldcast import storage


def open_client() -> MlflowClient:
    folder = storage.home() / "mlflow"
    folder.mkdir(parents=True, exist_ok=True)
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder / 'mlflow.db'}"
    with writing_lock():  # processes that create the tables together crash
        return MlflowClient(uri, uri)


def writing_lock() -> FileLock:
    return FileLock(storage.home() / "mlflow" / ".lock", is_singleton=True)


def experiment_id(client: MlflowClient, name: str) -> str:
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    # Without a server, MLflow would put artifacts in the current folder.
    is_served = client.tracking_uri.startswith(("http", "databricks"))
    return client.create_experiment(name, None if is_served else (storage.home() / "mlflow" / "artifacts").as_uri())
