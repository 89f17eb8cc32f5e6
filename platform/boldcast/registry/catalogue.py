"""What is registered, as plain data that `json.dumps` takes. No weights are read."""

import json
import math
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow.artifacts import download_artifacts, list_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from boldcast.errors import InputError
from boldcast.registry.client import Client, every, reading
from boldcast.registry.moving import stored_path
from boldcast.registry.versions import FIT_TAG, find
from boldcast.store.keys import key_of

SUMMARY_TAG = "boldcast.summary"
UNREADABLE: dict[str, Any] = (
    {"kind": "unreadable", "decodes": False, "has_cortex": False, "subject": None, "job": ""}
    | dict.fromkeys(("tr", "targets", "format"), 0)
    | {key: {} for key in ("scores", "features", "model", "bold", "data", "code")}
)
HEADLINES = ("kind", "decodes", "scores")


def list_models(client: Client) -> list[dict[str, Any]]:
    """Return every boldcast model, sorted by name.

    Each has `name`, `latest` (a number), `aliases` (alias → number), `versions` (oldest first, each as `describe` gives
    it), and the latest version's `kind`, `decodes` and `scores`.
    """
    with reading(client):
        aliases = {model.name: model.aliases for model in every(client.search_registered_models, max_results=1000)}
        found = [version for version in every(client.search_model_versions) if FIT_TAG in version.tags]
        by_name: dict[str, list[dict[str, Any]]] = {}
        for version in sorted(found, key=lambda version: (version.name, int(version.version))):
            by_name.setdefault(version.name, []).append(_describe(client, version, aliases.get(version.name, {})))
    return [
        {
            "name": name,
            "latest": versions[-1]["version"],
            "aliases": {alias: version["version"] for version in versions for alias in version["aliases"]},
            **{key: versions[-1][key] for key in HEADLINES},
            "versions": versions,
        }
        for name, versions in by_name.items()
    ]


def describe(client: Client, reference: str) -> dict[str, Any]:
    """Return the description of the version that `reference` names.

    It has `name`, `version`, `aliases`, `created`, `run`, `kind`, `decodes`, `subject`, `scores` (as `test_r`), `tr`
    (of the raw BOLD), `targets` (a count), `has_cortex`, `features` (name → options and `width`), `model` and `bold`
    (options), `data`, `job`, `code` and `format`.
    """
    with reading(client):
        version = find(client, reference)
        return _describe(client, version, client.get_registered_model(version.name).aliases)


def job_file(client: Client, reference: str) -> str:
    """Return the text of the resolved job file that first fitted a version."""
    with reading(client):
        run = find(client, reference).run_id
        if not (parent := run and client.get_parent_run(run)):
            raise InputError(f"{reference} has no job on record; `boldcast models show` gives its options")
        return _text(client, client.current(f"{parent.info.artifact_uri}/job.yaml"))


def bundle_summary(description: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a version's summary that comes from its bundle's description."""
    widths = description["shape"]["features"]
    return {
        "kind": description["model"]["kind"],
        "subject": description["subject"],
        "tr": description["tr"],
        "targets": len(description["targets"]),
        "has_cortex": False,
        "features": {name: _given(given) | {"width": widths[name]} for name, given in description["features"].items()},
        "model": _given(description["model"] | {"fitted": None}),  # an ensemble's lists every member's options
        "bold": _given(description["bold"]),
        "code": {"boldcast": description["boldcast"]},
        "format": description["format"],
    }


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _describe(client: Client, version: ModelVersion, aliases: dict[str, Any]) -> dict[str, Any]:
    if SUMMARY_TAG in version.tags:
        summary = json.loads(version.tags[SUMMARY_TAG])
    else:
        try:
            key = key_of(SUMMARY_TAG, version.source)
            summary = client.facts.recall(key, lambda: _recovered(client, version))
        except MlflowException, OSError, ValueError, KeyError:  # one lost version must not hide the others
            summary = UNREADABLE
    return {
        "name": version.name,
        "version": int(version.version),
        "aliases": sorted(alias for alias, number in aliases.items() if int(number) == int(version.version)),
        "created": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC).isoformat(),
        "run": version.run_id,
    } | summary


def _recovered(client: Client, version: ModelVersion) -> dict[str, Any]:
    """The summary of a version from 0.1.0, which stored none."""
    assert version.run_id and version.source
    run, source = client.get_run(version.run_id), client.current(version.source)
    files = [Path(file.path).name for file in list_artifacts(source, tracking_uri=client.tracking_uri)]
    scores = {name: value for name, value in run.data.metrics.items() if name.startswith("test_")}
    return bundle_summary(json.loads(_text(client, f"{source}/bundle.json"))) | {
        "decodes": "candidates.parquet" in files,
        "scores": {name: value for name, value in scores.items() if math.isfinite(value)},
        "data": {},
        "job": client.get_experiment(run.info.experiment_id).name,
    }


def _text(client: Client, uri: str) -> str:
    if path := stored_path(uri, client.store):
        return path.read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        return Path(download_artifacts(uri, dst_path=scratch, tracking_uri=client.tracking_uri)).read_text("utf-8")
