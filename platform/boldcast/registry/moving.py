"""Keeping the embedded registry whole when its home is moved or copied. MLflow records absolute addresses."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from boldcast.registry.address import Address, embedded_file
from boldcast.store.buckets.path import as_path
from boldcast.store.home import Store

ARTIFACT_ROOT = re.compile(r"(?:file|s3|gs):.*/mlflow/artifacts(?=/|$)")  # of any home
# MLflow's client can change none of these.
COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root(store: Store) -> str:
    """Return the URI of the folder in which a registry without a server keeps its files."""
    return (store.registry_folder / "artifacts").as_uri()


def stored_path(uri: str, store: Store) -> Path | None:
    """Return the path that an artifact's URI names on a disk or in the home's bucket, or None if it is elsewhere."""
    if uri.startswith("file:"):
        return Path(unquote(urlsplit(uri).path))
    return as_path(uri) if uri.startswith(("/", f"{artifact_root(store)}/")) else None


def current_uri(uri: str, store: Store) -> str:
    """Return the URI of this home's copy of an artifact that was recorded in another home, or else `uri` itself."""
    return here if _exists(here := _relocated(uri, store), store) else uri


def former_roots(store: Store) -> set[str]:
    """Return the artifact roots in the home's own database that `follow_home` would replace.

    A root whose files are only elsewhere is left out, since it belongs to another home that shares this database.
    """
    file = embedded_file(store)
    if not (
        Address.configured(store).is_embedded_in(store) and all(os.access(at, os.W_OK) for at in (file, file.parent))
    ):
        return set()
    with closing(_connect(store)) as database:

        def under(root: str, table: str, column: str) -> list[str]:
            return [uri for (uri,) in database.execute(f"SELECT {column} FROM {table}") if _root_of(uri) == root]

        def is_former(root: str) -> bool:
            runs = under(root, "runs", "artifact_uri")
            if any(_exists(_relocated(uri, store), store) for uri in runs):
                return True
            has_files = under(root, "model_versions", "source") or any(_exists(uri, store) for uri in runs)
            return not has_files

        roots = {_root_of(uri) for (uri,) in database.execute("SELECT artifact_location FROM experiments").fetchall()}
        return set(filter(is_former, roots - {"", artifact_root(store)}))


def follow_home(store: Store) -> None:
    """Point the home's own database at the files beside it. The caller must hold the writing lock."""
    if roots := former_roots(store):
        with closing(_connect(store)) as database, database:
            database.create_function(
                "followed", 1, lambda uri: _relocated(uri, store) if _root_of(uri) in roots else uri
            )
            for table, column in COLUMNS:
                database.execute(f"UPDATE {table} SET {column} = followed({column})")


def _connect(store: Store) -> sqlite3.Connection:
    return sqlite3.connect(embedded_file(store), timeout=20)


def _root_of(uri: str | None) -> str:
    return found[0] if (found := ARTIFACT_ROOT.match(uri or "")) else ""


def _relocated(uri: str, store: Store) -> str:
    return artifact_root(store) + uri.removeprefix(root) if (root := _root_of(uri)) else uri


def _exists(uri: str, store: Store) -> bool:
    return (path := stored_path(uri, store)) is not None and path.exists()
