"""Keeping the embedded registry whole when its home is moved or copied. MLflow records absolute addresses."""

import re
import sqlite3
from contextlib import closing

from boldcast.registry.address import Address
from boldcast.store.home import Store

ROOT = re.compile(r"file:.*/mlflow/artifacts(?=/|$)")
# MLflow's client can change none of these.
COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root(store: Store) -> str:
    """The address of the folder in which a registry without a server keeps its files."""
    return (store.registry_folder / "artifacts").as_uri()


def relocated(uri: str, store: Store) -> str:
    """An address under any home's artifacts, as the same address under this one's."""
    return artifact_root(store) + uri[found.end() :] if (found := ROOT.match(uri)) else uri


def follow_home(store: Store) -> None:
    """Point the embedded database at the files beside it, for new runs, MLflow's pages and MLflow's own loader."""
    with closing(sqlite3.connect(str(Address.embedded(store).file), timeout=20)) as database, database:
        places = database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        if any(relocated(place, store) != place for (place,) in places):
            database.create_function("relocated", 1, lambda uri: uri and relocated(uri, store))
            for table, column in COLUMNS:
                database.execute(f"UPDATE {table} SET {column} = relocated({column})")
