"""Keeping the embedded registry whole when its home is moved or copied. MLflow records absolute addresses."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from boldcast.registry.address import Address, embedded_file
from boldcast.store.home import Store

ARTIFACT_ROOT = re.compile(r"file:.*/mlflow/artifacts(?=/|$)")  # of any home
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


def local_path(uri: str) -> Path | None:
    """Return the path that an artifact's URI names, or None if it is not on a disk."""
    return Path(unquote(urlsplit(uri).path)) if uri.startswith("file:") else Path(uri) if uri.startswith("/") else None


def is_read_only(path: Path) -> bool:
    """Return whether the path exists and this user cannot write to it."""
    return path.exists() and not os.access(path, os.W_OK)


def current_uri(uri: str, store: Store) -> str:
    """Return the URI of this home's copy of an artifact that was recorded in another home, or else `uri` itself."""
    return here if _exists(here := _relocated(uri, store)) else uri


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
            if any(_exists(_relocated(uri, store)) for uri in runs):
                return True
            return not (under(root, "model_versions", "source") or any(map(_exists, runs)))  # it has no files yet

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


def _exists(uri: str) -> bool:
    path = local_path(uri)
    return path is not None and os.access(path, os.F_OK)  # `exists` would raise for a closed folder
