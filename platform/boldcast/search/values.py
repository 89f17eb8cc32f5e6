"""The values that one searched key may take: a list of choices, or a range."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from boldcast.errors import InputError
from boldcast.options import Options, parse

MOST_CHOICES = 1000
END_WORDS = {"min": "low", "max": "high"}
RANGE_WORDS = {"uniform": False, "loguniform": True}  # whether each is logarithmic


@dataclass(frozen=True)
class Choices:
    """A list of values to choose from."""

    values: tuple[Any, ...]
    is_ordered: bool = False  # numbers, rising

    @property
    def size(self) -> float:
        """How many values there are."""
        return len(self.values)

    @property
    def examples(self) -> tuple[Any, ...]:
        """The values that are checked before the search."""
        return self.values


class Range(Options):
    """A range of numbers, with both of its ends."""

    low: float
    high: float
    log: bool = False
    step: float | None = None

    integer: ClassVar[bool] = False

    @property
    def size(self) -> float:
        """How many values there are."""
        return self.high - self.low + 1 if self.integer else math.inf

    @property
    def examples(self) -> tuple[Any, ...]:
        """The values that are checked before the search."""
        return (int(self.low), int(self.high)) if self.integer else (self.low, self.high)


class WholeRange(Range):
    """A range of whole numbers."""

    integer = True


Values = Choices | Range


def names_values(given: Mapping[str, Any]) -> bool:
    """Whether this mapping is a range or choices, and not further keys."""
    words = {"low", "high", "choices", *END_WORDS, *RANGE_WORDS}
    return any(key in words and not isinstance(value, Mapping) for key, value in given.items())


def read_values(given: Any, where: str, takes_fractions: Callable[[float], bool]) -> Values:
    """Read choices or a range. A range is of whole numbers unless `takes_fractions` accepts a fraction in it."""
    if isinstance(given, Mapping) and given.keys() == {"choices"}:
        given = given["choices"]
    if isinstance(given, list | tuple | range):
        return _choices(given, where)
    if not isinstance(given, Mapping) or not names_values(given):
        raise InputError(f"{where}: give a list of choices, or a range as in {{low: 1e-5, high: 1e-2, log: true}}")
    span = parse(Range, _respelt(given), where)
    if span.low >= span.high or not math.isfinite(span.high - span.low):
        raise InputError(f"{where}: the range from {span.low:g} to {span.high:g} is empty; make high the larger")
    if span.log and span.low <= 0:
        raise InputError(f"{where}: a logarithmic range needs a low above 0")
    if span.step is not None:
        return _steps(span, span.step, where)
    has_whole_ends = span.low.is_integer() and span.high.is_integer()
    return WholeRange(**span.model_dump()) if has_whole_ends and not takes_fractions(span.low + 0.5) else span


def value_text(value: Any) -> str:
    """Return a value as it would be written in a job file."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {value_text(inner)}" for key, inner in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _respelt(given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in given.items():
        if key in RANGE_WORDS and isinstance(value, list | tuple) and len(value) == 2:
            options |= {"low": value[0], "high": value[1], "log": RANGE_WORDS[key]}
        else:
            options[END_WORDS.get(key, key)] = value
    return options


def _steps(span: Range, step: float, where: str) -> Choices:
    if span.log or step <= 0 or (span.high - span.low) / step >= MOST_CHOICES:
        raise InputError(
            f"{where}.step: needs a linear range, and a positive step that cuts it in {MOST_CHOICES} at most"
        )
    values = [round(span.low + n * step, 12) for n in range(int((span.high - span.low) / step + 1e-9) + 1)]
    return Choices(tuple(int(value) if value.is_integer() else value for value in values), True)


def _choices(given: list | tuple | range, where: str) -> Choices:
    if not 0 < len(given) <= MOST_CHOICES:
        raise InputError(f"{where}: give from 1 to {MOST_CHOICES} choices, or a range")
    values = list({value_text(value): value for value in given}.values())
    try:
        return Choices(tuple(sorted(values, key=float)), True)
    except TypeError, ValueError:
        return Choices(tuple(values))
