"""Where the MLflow store is, and how to name it without its password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy import URL, make_url

from boldcast.errors import InputError
from boldcast.registry.working_copy import WorkingCopy, working_copy
from boldcast.store.fresh import surely_exists
from boldcast.store.home import Store

# Greedy, so that a password with a bare @ or / is still covered whole.
CREDENTIALS = re.compile(r"(?:[\w+]+://)?(?P<all>[^:/]*(?::(?P<password>.*))?@)", re.DOTALL)
DATABASE_SERVERS = ("postgresql", "mysql")


def embedded_file(store: Store) -> Path:
    """Return the file on a disk in which this process opens the home's own SQLite database."""
    return copy.file if (copy := working_copy(store)) else store.registry_file


def sqlite_uri(file: Path) -> str:
    """Return the URI of a SQLite file, whatever characters its path holds."""
    return URL.create("sqlite", database=str(file)).render_as_string()


@dataclass(frozen=True)
class Address:
    """The URI of an MLflow store. Its text form never shows a password."""

    uri: str = field(repr=False)
    copy: WorkingCopy | None = None  # if `uri` names one

    @staticmethod
    def configured(store: Store) -> Address:
        """Return the address in `MLFLOW_TRACKING_URI`, or else that of the home's own SQLite database."""
        if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
            return Address(sqlite_uri(embedded_file(store)), working_copy(store))
        address = Address(uri)
        if address.is_http and re.search(r"[/?#\\]", address._credentials("password")):
            raise InputError(
                "MLFLOW_TRACKING_URI: the password holds one of / ? # \\; give it in MLFLOW_TRACKING_PASSWORD instead"
            )
        return address

    def is_embedded_in(self, store: Store) -> bool:
        """Return whether this is the home's own database, by any path. A link to one outside the home is not."""
        own = embedded_file(store)
        return self.file is not None and self.file.resolve() == own.parent.resolve() / own.name

    def __str__(self) -> str:
        if self.copy:
            return str(self.copy.original)
        return self.uri if self.file else self.uri.replace(self._credentials("all"), "", 1).partition("?")[0]

    @property
    def is_http(self) -> bool:
        """Whether the store is an MLflow server that is reached over HTTP."""
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_served(self) -> bool:
        """Whether a tracking server holds the store, and so decides where its files go."""
        return self.is_http or self.uri.startswith("databricks")

    @property
    def is_database_server(self) -> bool:
        """Whether the store is PostgreSQL or MySQL, with no MLflow server in front of it."""
        return self.uri.startswith(DATABASE_SERVERS)

    @property
    def file(self) -> Path | None:
        """The path of the database if it is SQLite, and otherwise None."""
        return Path(make_url(self.uri).database or "").absolute() if self.uri.startswith("sqlite:///") else None

    @property
    def is_new(self) -> bool:
        """Whether the store is a SQLite database that has yet to be made."""
        return self.file is not None and not surely_exists(self.copy.original if self.copy else self.file)

    def without_password(self, text: str) -> str:
        """Return the text with this address's password hidden, whether it is URL-quoted or not."""
        for password in filter(None, [self._credentials("password"), *re.findall(r"password=([^&]*)", self.uri)]):
            for form in (password, unquote(password), quote(unquote(password), safe="")):
                text = text.replace(form, "***")
        return text

    def _credentials(self, part: str) -> str:
        found = None if self.file else CREDENTIALS.match(self.uri)
        return (found and found[part]) or ""
