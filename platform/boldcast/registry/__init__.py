"""Tracking and model registration in MLflow, from the driver only."""

from boldcast import network

network.silence_reporting()
network.set_defaults(
    {
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the default waits four minutes for a server that is down
    }
)
