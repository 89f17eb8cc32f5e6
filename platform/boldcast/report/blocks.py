"""What the page is made of. Each picture and table carries its numbers, and is saved with them under its name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

MOST_ROWS = 200  # on the page; the saved table has all of them
MISSING = "–"
ROW_NAMES = {"label": "Model", "group": "Film or story"}


@dataclass(frozen=True, eq=False)
class Picture:
    """A figure on the page, with the numbers that it shows."""

    name: str
    title: str
    caption: str
    svg: str
    numbers: pl.DataFrame
    size: str = "half"  # or wide


@dataclass(frozen=True, eq=False)
class Table:
    """A table on the page, as text, with the numbers that it shows."""

    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    numbers: pl.DataFrame
    bold: frozenset[tuple[int, int]] = frozenset()  # row and column
    text_columns: tuple[int, ...] = (0,)

    @property
    def size(self) -> str:
        """Its width on the page, `half` or `wide`."""
        return "wide" if len(self.header) > 5 or len(self.text_columns) > 2 else "half"


Block = Picture | Table | str


def cross_table(
    name: str,
    title: str,
    caption: str,
    numbers: pl.DataFrame,
    keys: Sequence[str],
    style: str = "{:.3f}",
    best: Literal["highest", "lowest", None] = "highest",
) -> Table:
    """Make a table whose rows, columns and cells are the three `keys` of `numbers`.

    The best model along the axis that holds `label` is bold, and a `chance` follows its cell in brackets.
    """
    down, across, _ = keys
    rows, columns = (numbers[key].unique(maintain_order=True).to_list() for key in (down, across))
    cells = {(row, column): cell for row, column, cell in numbers.select(keys).drop_nulls().rows()}
    if len(rows) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS} of {len(rows):,} rows; the saved table has them all."
    grid = [[cells.get((row, column)) for column in columns] for row in rows[:MOST_ROWS]]
    bold: set[tuple[int, int]] = set()
    if best and "label" in (down, across) and numbers["label"].n_unique() > 1:
        caption += f" The {best} of the models is bold."
        rivals: dict[int, dict[tuple[int, int], float]] = {}
        for i, line in enumerate(grid):
            for j, cell in enumerate(line):
                if cell is not None:
                    rivals.setdefault(i if across == "label" else j, {})[i, j + 1] = cell
        for found in rivals.values():
            top = (max if best == "highest" else min)(found.values())
            bold |= {place for place, cell in found.items() if cell == top}
    text = [[str(row), *(shown(cell, style) for cell in line)] for row, line in zip(rows, grid, strict=False)]
    chances = numbers.select(down, across, "chance").drop_nulls().rows() if "chance" in numbers.columns else []
    caption += " Chance is in brackets." if chances else ""
    lines = dict(zip(rows, text, strict=False))
    for row, column, chance in chances:
        if row in lines:
            lines[row][1 + columns.index(column)] += f" ({shown(chance, style)})"
    header = [ROW_NAMES.get(down, down.capitalize()), *map(str, columns)]
    return Table(name, title, caption, header, text, numbers, frozenset(bold))


def shown(value: float | None, style: str = "{:.3f}") -> str:
    """Format a number, with a true minus sign, or with a dash if it is missing."""
    return MISSING if value is None else style.format(value).replace("-", "−")
