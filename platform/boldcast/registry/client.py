"""Opening the MLflow store, taking turns at it, and saying what went wrong with it."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy.exc import SQLAlchemyError

from boldcast.errors import WorkFailed
from boldcast.registry import MLFLOW_SETTINGS
from boldcast.registry.address import Address
from boldcast.registry.hosts import claimed
from boldcast.registry.moving import artifact_root, follow_home, relocated
from boldcast.settings import default_environment, quiet_logger
from boldcast.store.files import atomic
from boldcast.store.home import Store

FIRST_ANSWER_SECONDS = 8
TRAINING_PAGES = {"mlflow.experimentKind": "custom_model_development"}  # or it opens on pages for language models
REMEDIES = {
    "UNAUTHENTICATED": "it did not accept the login; set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
    "PERMISSION_DENIED": "permission was denied; ask its administrator for access to this experiment and its models",
}

Item = TypeVar("Item")


class Client(MlflowClient):
    """MLflow's client, with the store that holds its local files and locks."""

    def __init__(self, address: Address, store: Store) -> None:
        super().__init__(address.uri, address.uri)
        self.address, self.store = address, store

    def current(self, uri: str) -> str:
        """Where a file of the registry is now. The embedded database may name the place that its home came from."""
        return relocated(uri, self.store) if self.address == Address.embedded(self.store) else uri


def open_client(store: Store) -> Client:
    """The client of `MLFLOW_TRACKING_URI`, or else of the store's own database, which is made if it is new."""
    address = Address.configured(store)
    with explained(address):
        if address.file and not address.file.exists():
            with writing_lock(store):
                if not address.file.exists():
                    # The tables take seconds to make, and MLflow cannot open a file that has only some of them.
                    with atomic(address.file) as scratch:
                        MlflowClient(f"sqlite:///{scratch}", f"sqlite:///{scratch}")
        # Processes that create the tables together crash.
        with writing_lock(store) if address.is_database_server else turn_at(address):
            client = Client(address, store)
            if address == Address.embedded(store) and os.access(store.registry_folder / "mlflow.db", os.W_OK):
                follow_home(store)
            return client


@contextmanager
def connection(store: Store) -> Iterator[Client]:
    """A client for one command. A registry that is down or hangs is a `WorkFailed` within seconds."""
    address = Address.configured(store)
    with explained(address):
        check_answers(address)
        yield open_client(store)


@contextmanager
def writing_lock(store: Store) -> Iterator[None]:
    """Keeps out the other writers that share this home, and every other host if the database is SQLite."""
    store.registry_folder.mkdir(parents=True, exist_ok=True)
    with FileLock(store.registry_folder / ".lock", is_singleton=True), turn_at(Address.configured(store)):
        yield


@contextmanager
def reading(client: Client) -> Iterator[None]:
    """A reader takes its turn too: SQLite would take another host's open transaction for a crash, and undo it."""
    with explained(client.address), turn_at(client.address):
        yield


def turn_at(address: Address) -> AbstractContextManager[None]:
    return claimed(address.file) if address.file else nullcontext()


@contextmanager
def explained(address: Address) -> Iterator[None]:
    """Surrounds every use of MLflow. Its failure becomes a `WorkFailed`, without a cause that may quote a password."""
    try:
        with default_environment(MLFLOW_SETTINGS), quiet_logger("mlflow"):
            yield
    except (MlflowException, SQLAlchemyError, OSError) as error:
        cause = REMEDIES.get(getattr(error, "error_code", "")) or address.without_password(str(error))
        raise WorkFailed(f"MLflow at {address}: {' '.join(cause.split())[:400]}") from None


def check_answers(address: Address) -> None:
    status = 200
    try:
        if address.is_http:
            status = http_request(
                get_default_host_creds(address.uri),
                "/api/2.0/mlflow/registered-models/search?max_results=1",  # /health passes with the database down
                "GET",
                max_retries=0,
                timeout=FIRST_ANSWER_SECONDS,
                raise_on_status=False,
            ).status_code
        elif address.is_database_server:
            limit = {"connect_timeout": FIRST_ANSWER_SECONDS}
            sqlalchemy.create_engine(address.uri, connect_args=limit, poolclass=sqlalchemy.NullPool).connect().close()
    except MlflowException as error:
        what = "has a certificate that is not trusted" if "SSLError" in error.message else "does not answer"
        raise WorkFailed(f"MLflow at {address} {what}; check the server and MLFLOW_TRACKING_URI") from None
    if status == 401:
        raise WorkFailed(f"MLflow at {address}: {REMEDIES['UNAUTHENTICATED']}")
    if status != 200:
        raise WorkFailed(f"MLflow at {address} answers with HTTP {status}; check the server and MLFLOW_TRACKING_URI")


def every(search: Callable[..., PagedList[Item]], *arguments: Any, **options: Any) -> Iterator[Item]:
    """The results of one of the client's searches, over all its pages."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise


def experiment_id(client: Client, name: str) -> str:
    if not (experiment := client.get_experiment_by_name(name)):
        # Without a server, MLflow would put artifacts in the current folder.
        place = None if client.address.is_served else artifact_root(client.store)
        with ignoring("RESOURCE_ALREADY_EXISTS"):  # another job was quicker
            return client.create_experiment(name, place, TRAINING_PAGES)
        if not (experiment := client.get_experiment_by_name(name)):
            raise WorkFailed(f"MLflow: the experiment '{name}' is someone else's; give the job another name")
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id
