"""Keeping libraries from reporting usage. Ray, MLflow and the model hub are imported and called under `SILENT`."""

import os

SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # a head node posts one report even with statistics off
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def cluster_address() -> str | None:
    """Return the address of the Ray cluster in `RAY_ADDRESS`, or None if it names none."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    return None if address in ("", "local") else address
