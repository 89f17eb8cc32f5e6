"""Registering bundles, and finding them again by name, alias or version."""

import re
import shutil
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from boldcast import storage
from boldcast.errors import InputError, suggest
from boldcast.pipeline.bundle import DESCRIPTION, read_description

FIT_TAG = "boldcast.fit"


def model_name(job: str, model: str, subject: str | None) -> str:
    return f"{job}-{model}-{'all' if subject is None else storage.file_name(subject)}"


def register(client: MlflowClient, name: str, bundle: Path, subject: str | None, fit_key: str, run_id: str) -> int:
    """The version that holds this fit. One is added only if the latest holds another."""
    latest = _latest(client, name)
    if latest and latest.tags.get(FIT_TAG) == fit_key:
        return int(latest.version)
    place = f"models/{storage.file_name(name)}"
    with tempfile.TemporaryDirectory() as scratch:
        storage.write_json(Path(scratch, DESCRIPTION), read_description(bundle) | {"subject": subject})
        for path in bundle.glob("[!.]*"):
            client.log_artifact(run_id, str(Path(scratch, DESCRIPTION) if path.name == DESCRIPTION else path), place)
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
    return int(client.create_model_version(name, source, run_id, tags={FIT_TAG: fit_key}).version)


def find(client: MlflowClient, reference: str) -> ModelVersion:
    """`reference` is `name` for the latest version, `name@alias` or `name/version`."""
    name, mark, choice = [*re.split(r"([@/])", reference, maxsplit=1), "", ""][:3]
    latest = _latest(client, name)
    if not latest:
        known = [model.name for model in client.search_registered_models(max_results=1000)]
        raise InputError(f"no model '{name}' is registered; {suggest(name, known) if known else 'run a job first'}")
    if not mark or choice == "latest":
        return latest
    try:
        return (
            client.get_model_version_by_alias(name, choice) if mark == "@" else client.get_model_version(name, choice)
        )
    except MlflowException:
        what = "alias" if mark == "@" else "version"
        raise InputError(f"model '{name}' has no {what} '{choice}'; its latest version is {latest.version}") from None


def download(client: MlflowClient, version: ModelVersion) -> Path:
    """The version's bundle, as a local folder."""
    assert version.source
    if version.source.startswith("file:"):
        return Path(download_artifacts(version.source, tracking_uri=client.tracking_uri))
    folder = storage.home() / "models" / storage.key_of(client.tracking_uri, version.source)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            shutil.move(download_artifacts(version.source, dst_path=scratch, tracking_uri=client.tracking_uri), folder)
    return folder


def _latest(client: MlflowClient, name: str) -> ModelVersion | None:
    try:
        versions = client.get_registered_model(name).latest_versions
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise
    return max(versions or [], key=lambda version: int(version.version), default=None)
