"""Features that are read from tables, whose columns pair by name."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from boldcast.errors import InputError
from boldcast.features.extractor import Extractor
from boldcast.store.facts import Facts
from boldcast.study import arrays
from boldcast.study.arrays import numbered
from boldcast.study.names import name_difference, order_of


class NamedColumns(Extractor):
    """The base of features from tables. A subclass implements `names_in`, and passes what it reads to `in_order`."""

    columns: list[str] | None = Field(
        None, description="The column names that every table must have. The job fills them in from the first table."
    )

    def names_in(self, path: Path, facts: Facts) -> list[str]:
        """Return the names of a file's columns of values, or none if it has no header."""
        raise NotImplementedError

    def corrections(self, path: Path, facts: Facts) -> Sequence[str]:
        return [f"arrays {arrays.VERSION}"]

    def with_columns_of(self, paths: Iterable[Path], facts: Facts) -> Self:
        """Return a copy with `columns` filled in from a study's files, which must all have the same names."""
        headers = {}
        for path in dict.fromkeys(paths):
            with suppress(InputError):  # a file that cannot be read is reported when its feature is catalogued
                headers[path] = self.names_in(path, facts)
        named = {path: names for path, names in headers.items() if _are_names(names)}
        if not named:
            return self
        first = next(iter(named))
        orders = {path: column_order(path, names, named[first], str(first)) for path, names in named.items()}
        moved = next((path for path, order in orders.items() if order != orders[first]), None)
        if moved and (bare := next((path for path in headers if path not in named), None)):
            raise InputError(
                f"{bare} does not name its columns, and {first} and {moved} have theirs in different orders; give it a "
                "header"
            )
        return self.model_copy(update={"columns": named[first]})

    def in_order(self, what: object, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return `values` (rows, columns) in the feature's column order. Unnamed columns are taken to be in it."""
        if not _are_names(names):
            return values
        if self.columns:
            return values[:, column_order(what, names, self.columns, "the tables that the model was fitted on")]
        return values if (order := order_of(names, numbered(len(names)))) is None else values[:, order]


def _are_names(names: Sequence[str]) -> bool:
    """Return whether these are real names, and not positions or the repeated name of one column of vectors."""
    return list(names) != numbered(len(names)) and not len(set(names)) == 1 < len(names)


def column_order(what: object, names: Sequence[str], columns: Sequence[str], where: str) -> list[int]:
    """Return the index in `names` of each of `columns`. If they differ, `what` and `where` name the two sides."""
    if (order := order_of(names, columns)) is None:
        raise InputError(
            f"{what} {name_difference(names, columns)}, unlike {where}; give the same named columns, in any order"
        )
    return order
