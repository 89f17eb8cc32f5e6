"""What may be reached. Ray, MLflow and the model hub report no usage; what imports them calls this first."""

import os

SILENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # a head node posts one report even with statistics off
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def set_defaults(settings: dict[str, str]) -> None:
    """A value that the user has set stays."""
    for name, value in settings.items():
        os.environ.setdefault(name, value)


def cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS", "").strip()
    return None if address in ("", "local") else address


def silence_reporting() -> None:
    set_defaults(SILENT)
