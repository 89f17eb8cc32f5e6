"""How a variation differs from the model that the job file describes."""

import json
from dataclasses import dataclass
from typing import Any

BASE = "base"  # the label of a model as it is written


@dataclass(frozen=True)
class Change:
    """The key that a variation sets and its value, as text. Both are blank for the model as it is written."""

    key: str = ""
    value: str = ""
    joins_seeds: bool = False  # it is the ensemble of the seeds that have this key and value

    @staticmethod
    def of(key: str, value: Any) -> Change:
        """Return the change that sets a key to a value of a job file."""
        return Change(key, value_text(value))

    @property
    def label(self) -> str:
        """The variation's name in tables and messages. It is for people, and code reads the fields."""
        parts = [f"{self.key}={self.value}"] * bool(self.key) + ["ensemble"] * self.joins_seeds
        return ", ".join(parts) or BASE

    @property
    def is_base(self) -> bool:
        """Whether nothing is changed."""
        return self == Change()


def value_text(value: Any) -> str:
    """Return a value of a job file as short text, with `+` between the items of a list."""
    if isinstance(value, list):
        return "+".join(map(value_text, value))
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
