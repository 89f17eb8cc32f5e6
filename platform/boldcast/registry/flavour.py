"""A bundle as an MLflow `python_function` model. The folder names this module as its loader, and holds no code."""

import json
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from mlflow.exceptions import MlflowException

from boldcast.devices import best_device
from boldcast.errors import InputError, some
from boldcast.inference.bundle import Bundle
from boldcast.inference.predictor import Predictor

MLMODEL = "MLmodel"


def write_mlmodel(folder: Path, decodes: bool) -> Path:
    """Write the file that makes a bundle's folder an MLflow model, and return its path.

    The signature names no inputs, since MLflow would then refuse all but one type of float, and any missing feature.
    """
    options = [("top", "long", 10)] if decodes else [("allow_missing", "boolean", False)]
    params = [{"name": name, "type": kind, "default": default, "shape": None} for name, kind, default in options]
    document = {
        "flavors": {"python_function": {"loader_module": __name__, "python_version": platform.python_version()}},
        "signature": {"inputs": None, "outputs": None, "params": json.dumps(params)},
    }
    (folder / MLMODEL).write_text(yaml.safe_dump(document))
    return folder / MLMODEL


class PythonFunction:
    """A predictor as MLflow calls it. It takes only arrays, so that a request to MLflow's server cannot name a file."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def get_raw_model(self) -> Predictor:
        """Return the predictor, which takes media files too."""
        return self.predictor

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Return an encoder's BOLD of shape (rows, targets), or a decoder's table of ranked segments.

        An encoder takes features by name, each of shape (rows, columns). A decoder takes BOLD of shape (rows, targets).
        """
        try:
            if self.predictor.is_decoder:
                return self.predictor.decode(model_input, **params or {}).to_pandas()
            return self.predictor.predict(features=self._by_name(model_input), **params or {})
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _by_name(self, given: Any) -> Mapping[str, Any]:
        names = list(self.predictor.bundle.shape.features)
        if isinstance(given, Mapping):
            return given
        if set(columns := getattr(given, "columns", ())) & set(names):  # a table with a vector in each cell
            return {name: list(given[name]) for name in columns}
        if len(names) > 1:
            raise InputError(f"the model has several features; give a mapping with an array for each of {some(names)}")
        return {names[0]: given}


def _load_pyfunc(path: str) -> PythonFunction:
    """MLflow calls this by name."""
    return PythonFunction(Predictor(Bundle.load(Path(path), best_device())))
