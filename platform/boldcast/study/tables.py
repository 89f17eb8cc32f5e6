"""Text tables as people save them: any common separator, title rows, blank rows and decimal commas."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bs4.dammit import UnicodeDammit

from boldcast.errors import InputError, some
from boldcast.store.files import require_file

LARGEST_TEXT_BYTES = 2**30
ENCODINGS = ("utf-8", "windows-1252", "utf-16le", "utf-16be", None)  # an empty file has none
SEPARATORS = "\t;,|"
HEADER_WITHIN_LINES = 30
BLANK = ("", "n/a")
MISSING_NUMBERS = {*BLANK, "na", "nan", "null", "none", "#n/a"}
NUMBER = re.compile(r"[-+−]?[\d.,]*\d[.,]?(e[-+]?\d+)?", re.I)
SECONDS = re.compile(r"[(\[](s|secs?|seconds)[)\]]$")
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")


Row = tuple[int, list[str]]  # line number, cells


def read_text(path: Path) -> str:
    """Read a UTF-8, UTF-16 or Windows-1252 file as text."""
    require_file(path)
    if path.stat().st_size > LARGEST_TEXT_BYTES:
        raise InputError(f"{path} is over the 1 GiB limit for text; save an array as .npy")
    # A byte order mark counts first, and then these encodings are tried in order.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    if decoded.original_encoding not in ENCODINGS or (text := decoded.unicode_markup) is None or "\0" in text:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return text


def plain(name: str) -> str:
    """Give one spelling to text that looks the same: macOS splits accents off, and spreadsheets add hard spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


@dataclass(frozen=True)
class Table:
    """The cells of a text table, with the line of the file that each row is on."""

    path: Path
    separator: str
    header: list[str]
    lines: list[int]
    rows: list[list[str]]

    def __contains__(self, column: str) -> bool:
        return column in self.header

    def text(self, column: str) -> list[str]:
        """Return the cells of a column, which are all blank if the table lacks it."""
        if column not in self:
            return [""] * len(self.rows)
        position = self.header.index(column)
        return [row[position] for row in self.rows]

    def names(self, column: str) -> list[str]:
        """Return the cells of a column with their Unicode normalised, for use as names."""
        return [plain(cell) for cell in self.text(column)]

    def optional_names(self, column: str) -> list[str | None]:
        """Return a column's cells as `names` does, with None for a blank or `n/a`."""
        return [None if cell.lower() in BLANK else cell for cell in self.names(column)]

    def numbers(self, column: str) -> np.ndarray:
        """Return a column as (rows,) floats, with NaN for a blank or `n/a`."""
        cells = self.text(column)
        try:
            return np.array(cells, dtype=float)
        except ValueError:
            pass
        has_decimal_commas = any(
            "," in cell and (self.separator == ";" or not MAYBE_THOUSANDS.fullmatch(cell)) for cell in cells
        )
        values, problems = [], []
        for line, cell in zip(self.lines, cells, strict=True):
            try:
                values.append(_number(cell, has_decimal_commas))
            except ValueError as error:
                problems.append(f"{self.path}, line {line}, {column}: '{cell}' {error}")
        if problems:
            raise InputError(*problems[:5])
        return np.array(values)


def _number(cell: str, has_decimal_commas: bool) -> float:
    if cell.lower() in MISSING_NUMBERS:
        return np.nan
    if MAYBE_THOUSANDS.fullmatch(cell) and ("," in cell) != has_decimal_commas:
        raise ValueError(
            f"could mean {cell.replace(',', '.')} or {re.sub('[,.]', '', cell)}; use one decimal mark, and no other"
        )
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise ValueError("is not a number; write a plain one, such as 1234.5, without units") from None


def read_table(path: Path, required: Collection[str], likely: Collection[str] = ()) -> Table:
    """Read a table that must have the `required` columns, whose names are normalised by `column_name`.

    The header is the row near the top that has the most `required` and `likely` columns.
    """
    text = read_text(path)
    top = "\n".join(text.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES])
    headers = [
        (separator, line, [column_name(cell) for cell in cells])
        for separator in SEPARATORS
        for line, cells in split_rows(top, separator)
    ]
    if not headers:
        raise InputError(f"{path} is empty; it needs a header, with columns such as {some([*required, *likely][:3])}")
    separator, line, header = max(
        headers, key=lambda found: (len({*required, *likely} & {*found[2]}), -found[1], len(found[2]))
    )
    if missing := [column for column in required if column not in header]:
        raise InputError(f"{path} has no column {some(missing)}; add it to the header, which has {some(header)}")
    body = [row for row in split_rows(text, separator) if row[0] > line and not _is_repeated_header(header, row[1])]
    return assemble(path, separator, header, body)


def _is_repeated_header(header: list[str], cells: list[str]) -> bool:
    return len(cells) == len(header) and all(map(str.__eq__, map(column_name, cells), header, strict=True))


def column_name(cell: str) -> str:
    """Normalise a heading up to its first dot: lower case, `_` for a space, and no unit such as `(s)`."""
    kind, dot, track = cell.partition(".")
    return "_".join(SECONDS.sub("", kind.lower()).split()) + dot + track


def split_rows(text: str, separator: str) -> list[Row]:
    """Split text into its rows that are not empty, and strip their cells' padding and any trailing blank cells."""
    lines = io.StringIO(text, newline=None)
    if separator == "\t":  # a tab-separated word may begin with a lone quotation mark, so no cell spans lines
        rows = [(number, _split_tabs(line)) for number, line in enumerate(lines, 1)]
    elif separator == " ":
        rows = [(number, line.split()) for number, line in enumerate(lines, 1)]
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, cells) for cells in reader]
        except csv.Error:
            return []
    stripped = [(number, [cell.strip() for cell in cells]) for number, cells in rows]
    for _, cells in stripped:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in stripped if row[1]]


def _split_tabs(line: str) -> list[str]:
    return [
        cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
        for cell in line.rstrip("\n").split("\t")
    ]


def assemble(path: Path, separator: str, header: list[str], body: list[Row]) -> Table:
    """Make a table from a header and rows. A repeated column, or a row that does not fit the header, is an error."""
    named = [column for column in header if column]
    if len(set(named)) < len(named):
        twice = {column for column in named if named.count(column) > 1}
        raise InputError(f"{path} has the column {some(twice)} twice; rename or delete one")
    for line, cells in body:
        if len(cells) > len(header) or any("\n" in cell and separator in cell for cell in cells):
            raise InputError(
                f"{path}, line {line}: the cells do not fit the {len(header)} columns of the header; "
                f"put a cell that holds {separator!r} in quotation marks, and close each one that is opened"
            )
    rows = [cells + [""] * (len(header) - len(cells)) for _, cells in body]
    return Table(path, separator, header, [line for line, _ in body], rows)
