"""What may be reached. Ray, MLflow and the model hub report no usage; they are imported and called under `SILENT`."""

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
    """The Ray cluster that `RAY_ADDRESS` names, if it names one."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    return None if address in ("", "local") else address
