"""Brain encoding and decoding with naturalistic stimuli."""

from importlib import import_module
from typing import Any

__version__ = "0.7.0"

# Imported on first use, so that `boldcast --help` and Ray's workers load only what they need.
_HOMES = {
    "run": "api.run",
    "extract": "api.extract",
    "tune": "api.tune",
    "load": "api.load",
    "InputError": "errors",
    "WorkFailed": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'boldcast' has no attribute {name!r}")
    return getattr(import_module(f"boldcast.{_HOMES[name]}"), name)
