"""Tracking and model registration in MLflow, from the driver only."""

from boldcast.network import SILENT
from boldcast.settings import default_environment

MLFLOW_SETTINGS = SILENT | {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # two lines for each run
    # By default, a server that is down is tried for four minutes, and one that hangs for twenty.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    # NFS shows another host's writes only to a file that is opened anew.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}

with default_environment(MLFLOW_SETTINGS):
    import mlflow  # noqa: F401  it sets up its usage reports as it is imported
