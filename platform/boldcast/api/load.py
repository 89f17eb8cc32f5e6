"""Opening a registered model."""

from pathlib import Path

from boldcast.devices import best_device
from boldcast.inference.bundle import DESCRIPTION, Bundle
from boldcast.inference.predictor import Predictor
from boldcast.store.home import Store


def load(model: str | Path) -> Predictor:
    """`model` is `name`, `name@alias`, `name/version`, or a bundle's folder."""
    if Path(model, DESCRIPTION).is_file():
        return Predictor(Bundle.load(Path(model), best_device()), Path(model).name)
    from boldcast.registry.client import connection
    from boldcast.registry.versions import download, find

    with connection(Store.configured()) as client:
        version = find(client, str(model))
    return Predictor(Bundle.load(download(client, version), best_device()), version.name, int(version.version))
