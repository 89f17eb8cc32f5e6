"""The only uses of MLflow's private names. Each prevents a hang or a stray process, and has a test of its own."""

import os
from wsgiref.types import WSGIApplication

from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request


def http_status(server: str, path: str, seconds: float) -> int:
    """Ask a server once, with the user's login. MLflow's client takes a time limit only for the whole process."""
    login = get_default_host_creds(server)
    return http_request(login, path, "GET", max_retries=0, timeout=seconds, raise_on_status=False).status_code


def pages_application(database: str, artifact_root: str) -> WSGIApplication:
    """Return MLflow's pages as a Flask application. This changes the process for good.

    `mlflow ui` would start worker processes that others can reach without a login, and with them an assistant that runs
    commands for any local caller.
    """
    os.environ.update(_MLFLOW_SERVER_FILE_STORE=database, _MLFLOW_SERVER_ARTIFACT_ROOT=artifact_root)
    from mlflow.server import app  # turns on its checks of hosts and origins only if it finds those settings

    return app
