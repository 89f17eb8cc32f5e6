"""Writing a table as text that is safe to open in a spreadsheet."""

from pathlib import Path

import polars as pl
import polars.selectors as cs

from boldcast.store.files import atomic

FORMULA_MARK = r"([=+\-@\t\r])"


def write_tsv(table: pl.DataFrame, path: Path) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = pl.Series(table.columns).str.replace(f"^{FORMULA_MARK}", "'$1").to_list()
    safe = table.with_columns(cs.string().str.replace(f"^{FORMULA_MARK}", "'$1")).rename(
        dict(zip(table.columns, header, strict=True))
    )
    with atomic(path) as scratch:
        safe.write_csv(scratch, separator="\t")
