"""Text tables of numbers, and whether their first row is a header. A mistake there moves every row in time."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, some
from boldcast.study.tables import (
    HEADER_WITHIN_LINES,
    MISSING_NUMBERS,
    NUMBER,
    SEPARATORS,
    Row,
    Table,
    assemble,
    read_text,
    split_rows,
)

# What programs and people write in place of a number, and nobody as a column's name.
NOT_A_NAME = re.compile(r"[-+]?(nan|inf|infinity)|<na>|nat|true|false|missing|#[a-z/0]+[!?]|[-–.?]{1,2}", re.I)
MISTYPED = re.compile(r"[-+−]?\d*[.,]\d+\D{1,2}\d*")
ROWS_COMPARED = 500
FEWEST_STEADY = 5
MANY_COLUMNS = 6  # so many measurements are not in rising order by chance


def read_number_table(path: Path) -> Table:
    """Read a text table of numbers. Without a header, its columns are named by position from 0."""
    text = read_text(path)
    last_line = text.rstrip().rsplit("\n", 1)[-1]
    candidates = "\t;" if path.suffix.lower() == ".tsv" and last_line.count(",") == 1 else SEPARATORS + " "
    separator = next((separator for separator in candidates if separator in last_line), "\t")
    rows = _without_comment_marks(split_rows(text, separator))
    width = max((len(cells) for _, cells in rows[-2:]), default=0)
    first = next((index for index, (_, cells) in enumerate(rows[:HEADER_WITHIN_LINES]) if _is_data(cells, width)), None)
    if first is None:
        raise InputError(f"{path} has no row of numbers; give one row per time point and one column per series")
    above = rows[first - 1][1] if first else []
    is_title = not _fits(above, width) or (separator == " " and len(above) > width)
    if not is_title and _is_mistyped_data(above, rows[first:]):
        first, header = first - 1, []
    elif (is_title or (width == 1 and " " in above[0])) and _is_header(path, rows[first], rows[first + 1 :], width):
        first, header = first + 1, [cell and str(int(_number(cell))) for cell in rows[first][1]]
    else:
        header = [] if is_title else above
    body = rows[first:]
    start = rows[first - 1][0] + 1 if header else body[0][0] if first else 1  # an empty row may follow a title
    if not header:
        header = [str(position) for position in range(max(len(cells) for _, cells in body))]
    elif len(header) < width:  # R leaves its row numbers without a heading
        header = ["", *header]
    # A row is a moment in time, so one that might be a missing value cannot just be skipped.
    lines, filled = io.StringIO(text, newline=None).readlines(), {line for line, _ in body}
    for line in range(start, body[-1][0]):
        is_blank_cell = width == 1 and (line > body[0][0] or lines[line - 1].strip() == '""')
        if line not in filled and (is_blank_cell or (separator != " " and separator in lines[line - 1])):
            raise InputError(
                f"{path}, line {line}: this row is empty; delete it, or write n/a if its values are missing"
            )
    return assemble(path, separator, header, body)


def is_steady(column: np.ndarray) -> bool:
    """Return whether a column rises in equal steps, as row numbers and times do, allowing for their rounding."""
    steps = np.diff(column)
    return len(column) >= FEWEST_STEADY and bool(steps.min() > 0 and np.ptp(steps) <= 0.02 * steps.min())


def _fits(header: list[str], width: int) -> bool:
    return bool(header) and (len(header) >= width or len(header) == width - 1 > 1)


def _without_comment_marks(rows: list[Row]) -> list[Row]:
    """Remove the `#` that NumPy puts before a header. A `#` that heads a column of row numbers stays."""
    for index, (line, cells) in enumerate(rows[:HEADER_WITHIN_LINES]):
        if cells[0].startswith("# "):
            rows[index] = line, [cells[0][2:].strip(), *cells[1:]]
        elif cells[0] == "#" and len(cells) > len(rows[-1][1]):
            rows[index] = line, cells[1:]
    return rows


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or cell.lower() in MISSING_NUMBERS or NOT_A_NAME.fullmatch(cell))


def _is_data(cells: list[str], width: int) -> bool:
    """Return whether a row is data. One with a typing mistake among its numbers is, so it cannot pass for a header."""
    has_fractions = any(NUMBER.fullmatch(cell) and not cell.isdigit() for cell in cells) and 2 * len(cells) > width
    return has_fractions or all(_is_value(cell) or MISTYPED.fullmatch(cell) for cell in cells)


def _numbers(rows: Sequence[Row], width: int) -> np.ndarray:
    """Parse the first rows as (rows, width) floats, with NaN for whatever is not a number."""
    values = np.full((min(len(rows), ROWS_COMPARED), width), np.nan)
    for row, (_, cells) in zip(values, rows, strict=False):
        for column, cell in enumerate(cells[:width]):
            row[column] = _number(cell)
    return values


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan


def _are_labels(top: np.ndarray) -> bool:
    """Return whether the numbers could name columns: they are whole, not negative, and each used once."""
    return bool(np.isfinite(top).all() and (top >= 0).all() and (top % 1 == 0).all() and len({*top}) == len(top))


def _counts_up(top: np.ndarray) -> bool:
    return top[0] in (0, 1) and bool((np.diff(top) == 1).all())


def _outliers(top: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Mark the numbers in `top` that are too far from their column's values. A first volume may be twice as bright."""
    known = np.ma.masked_invalid(body)
    mean, spread = known.mean(axis=0).filled(np.nan), known.std(axis=0).filled(np.nan)
    return (np.abs(top - mean) > 4 * spread) & ~((mean / 2 < top) & (top < 2 * mean)) & ~(body == top).any(axis=0)


def _is_mistyped_data(cells: list[str], rows: Sequence[Row]) -> bool:
    """Return whether a row of words and whole numbers is data with a mistake in it, and not a header with labels."""
    columns = [column for column, cell in enumerate(cells) if cell.isdigit()]
    if not columns or 2 * len(columns) < len(cells):
        return False
    top, body = np.array([float(cells[column]) for column in columns]), _numbers(rows, len(cells))[:, columns]
    if not _are_labels(top):
        return True
    is_counted = _counts_up(top) and (len(top) > 1 or columns[0] > 0 == top[0])
    return not (is_counted or (body % 1 > 0).any() or _outliers(top, body).any())


def _is_header(path: Path, row: Row, rows: Sequence[Row], width: int) -> bool:
    """Return whether a first row of numbers names the columns, as pandas' 0, 1, 2 or an atlas's labels do."""
    line, cells = row
    has_index = len(cells) == width - 1 or (len(cells) == width and not cells[0])
    names = cells[1:] if has_index and not cells[0] else cells
    top = np.array([_number(cell) for cell in names])
    if not rows or len(top) != width - has_index or not _are_labels(top):
        return False
    body = _numbers(rows, width)
    if has_index and (np.diff(body[:, 0]) > 0).all():
        return True
    body = body[:, int(has_index) :]
    if any(is_steady(np.r_[value, column]) for value, column in zip(top[:2], body.T, strict=False)):
        return False  # it is the first of the row numbers or times below it
    answer = _header_or_data(top, body, lacks_decimals=all(name.isdigit() for name in names))
    if answer is None:
        raise InputError(
            f"{path}, line {line}: {some(cells, 5)} could be the names of the columns or the first row of data; put a "
            "row of names that are not numbers above the data, in place of this one if it is a header, or use .npy"
        )
    return answer


def _header_or_data(top: np.ndarray, body: np.ndarray, lacks_decimals: bool) -> bool | None:
    """Return True if the row `top` is a header, False if it is data, and None if it could be either."""
    outlying, is_counted = _outliers(top, body).mean(), _counts_up(top)
    if len(top) == 1:  # a first value can be anything, but pandas calls a lone column 0
        return (True if outlying and (body % 1 > 0).any() else None) if lacks_decimals and top[0] == 0 else False
    is_ordered = bool((np.diff(top) > 0).all())
    if lacks_decimals and np.mean(body[body != 0] % 1 > 0 if body.any() else 0) > 0.8:  # whole numbers above fractions
        if outlying >= 0.5 or (is_counted and top[0] == 0) or (is_ordered and (outlying or len(top) >= MANY_COLUMNS)):
            return True if outlying or is_counted else None
        # Numbers that each sit at their own column's level, far from zero, are measurements.
        return False if (np.abs(np.nanmean(body, axis=0)) > 10 * np.nanstd(body, axis=0)).all() else None
    if is_counted and (outlying >= 0.5 or len(top) >= MANY_COLUMNS):
        return True
    if outlying >= 0.5:
        return True if is_ordered and len(top) >= MANY_COLUMNS else None
    return None if is_counted and (lacks_decimals or len(top) > 2) else False
