"""Where the MLflow store is, and how to name it without its password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from boldcast.errors import InputError
from boldcast.store.home import Store

# Greedy, so that a password with a bare @ or / is still covered whole.
CREDENTIALS = re.compile(r"(?:[\w+]+://)?(?P<all>[^:/]*(?::(?P<password>.*))?@)", re.DOTALL)
DATABASE_SERVERS = ("postgresql", "mysql")


@dataclass(frozen=True)
class Address:
    uri: str = field(repr=False)

    @staticmethod
    def configured(store: Store) -> "Address":
        """Embedded SQLite, unless `MLFLOW_TRACKING_URI` names another store."""
        address = Address(os.environ.get("MLFLOW_TRACKING_URI") or Address.embedded(store).uri)
        if address.is_http and re.search(r"[/?#\\]", address._credentials("password")):
            raise InputError(
                "MLFLOW_TRACKING_URI: the password holds one of / ? # \\; give it in MLFLOW_TRACKING_PASSWORD instead"
            )
        return address

    @staticmethod
    def embedded(store: Store) -> "Address":
        """The SQLite database inside a store."""
        return Address(f"sqlite:///{store.registry_folder / 'mlflow.db'}")

    def __str__(self) -> str:
        return self.uri if self.file else self.uri.replace(self._credentials("all"), "", 1).partition("?")[0]

    @property
    def is_http(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_served(self) -> bool:
        """If so, the server decides where files go."""
        return self.is_http or self.uri.startswith("databricks")

    @property
    def is_database_server(self) -> bool:
        return self.uri.startswith(DATABASE_SERVERS)

    @property
    def file(self) -> Path | None:
        """The database, if it is SQLite."""
        return Path(self.uri.removeprefix("sqlite:///")).absolute() if self.uri.startswith("sqlite:///") else None

    def without_password(self, text: str) -> str:
        for password in filter(None, [self._credentials("password"), *re.findall(r"password=([^&]*)", self.uri)]):
            for form in (password, unquote(password), quote(unquote(password), safe="")):
                text = text.replace(form, "***")
        return text

    def _credentials(self, part: str) -> str:
        found = None if self.file else CREDENTIALS.match(self.uri)
        return (found and found[part]) or ""
