"""Tables of words: plain ones, BIDS events, Gentle's and Whisper's, and the Algonauts challenge's."""

import ast
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, some
from boldcast.study.tables import NUMBER, SEPARATORS, Table, assemble, column_name, read_table, split_rows
from boldcast.study.transcripts.cues import from_cues
from boldcast.study.transcripts.transcript import Interval, Piece, Transcript, as_passages, is_word

WORD = ("word", "words", "token", "text")
ONSET = ("onset", "start", "start_time", "onset_time", "word_onset", "xmin", "tmin")
OFFSET = ("offset", "end", "end_time", "offset_time", "word_offset", "stop", "xmax", "tmax")
ALGONAUTS = ("words_per_tr", "onsets_per_tr", "durations_per_tr")
COLUMNS = ("word", "onset", "offset", "duration", *WORD, *ONSET, *OFFSET, *ALGONAUTS)
ALGONAUTS_TR = 1.49
LONGEST_WORD = 30.0


def read_word_table(path: Path, text: str) -> Transcript:
    """Parse a table of timed words or cues. `text` is the content of the file at `path`."""
    if separator := _gentle_separator(text):
        return _gentle(assemble(path, separator, ["word", "aligned", "onset", "offset"], split_rows(text, separator)))
    table = read_table(path, (), COLUMNS)
    if ALGONAUTS[0] in table:
        return _algonauts(table)
    word, onset, offset = (next((name for name in names if name in table), "") for names in (WORD, ONSET, OFFSET))
    needed = {"word": word, "onset": onset, "offset": offset or "duration" in table}
    if missing := [name for name, found in needed.items() if not found]:
        raise InputError(f"{path} has no column {some(missing)}; add it to the header, which has {some(table.header)}")
    intervals = timed_rows(table, word, onset, offset)
    is_whispers = table.header == ["start", "end", "text"] and all(map(str.isdigit, table.text("start")))
    if is_whispers and np.median([end - start for start, end, _ in intervals] or [0]) > LONGEST_WORD:  # milliseconds
        intervals = [(start / 1000, end / 1000, text) for start, end, text in intervals]
    return from_cues([[row] for row in intervals]) if are_cues(word, intervals) else Transcript(as_passages(intervals))


def are_cues(column: str, rows: list[Interval]) -> bool:
    """Return whether the rows are read as subtitles, which is so if any cell of a `text` column has several words."""
    return column == "text" and any(len(text.split()) > 1 for _, _, text in rows)


def timed_rows(table: Table, word: str, onset: str = "onset", offset: str = "") -> list[Interval]:
    """Return the onset, offset and word of each timed row. Without `offset`, a word lasts for its `duration`."""
    path, onsets = table.path, table.numbers(onset)
    offsets = table.numbers(offset) if offset else np.round(onsets + np.nan_to_num(table.numbers("duration")), 9)
    intervals = []
    for line, start, end, text in zip(table.lines, onsets.tolist(), offsets.tolist(), table.text(word), strict=True):
        if np.isfinite(start + end):
            intervals.append((start, end, text))
        elif is_word(text):
            raise InputError(f"{path}, line {line}: '{text}' lacks an onset or offset; give both in seconds")
    if table.rows and not any(table.text(word)):
        raise InputError(f"{path} has times, but its word column is empty; fill it in")
    if len(intervals) > 2 and intervals[-1][2].lower() in ("total", "sum"):
        *others, last = (end for _, end, _ in intervals)
        if np.isclose(last, sum(others)):
            raise InputError(
                f"{path}, line {table.lines[-1]}: this is a spreadsheet's total, not a word; delete the row"
            )
    return intervals


def _gentle_separator(text: str) -> str | None:
    """Return the separator if this is Gentle's table, which has no header and rows of two words and two times."""
    rows = [(separator, cells) for separator in SEPARATORS for _, cells in split_rows(text[:5000], separator)]
    timed = [
        (separator, cells) for separator, cells in rows if len(cells) == 4 and all(map(NUMBER.fullmatch, cells[2:]))
    ]
    headers = [cells for _, cells in rows if len({*map(column_name, cells)} & {*COLUMNS}) > 1]
    return timed[0][0] if timed and all(any(cells is row for _, row in timed) for cells in headers) else None


def _gentle(table: Table) -> Transcript:
    """Read Gentle's table. A word without times was not found in the sound, and is dropped."""
    kept = [(line, row) for line, row in zip(table.lines, table.rows, strict=True) if any(row[2:])]
    found = replace(table, lines=[line for line, _ in kept], rows=[row for _, row in kept])
    return Transcript(as_passages(timed_rows(found, "word", "onset", "offset")), dropped=len(table.rows) - len(kept))


def algonauts_end(text: str) -> float | None:
    """Return when an Algonauts transcript ends, if it has one row on each line. Any other text gives None."""
    header, *lines = text.strip().split("\n")
    are_rows = all(line.count("\t") == header.count("\t") and line.rstrip().endswith("]") for line in lines)
    return len(lines) * ALGONAUTS_TR if ALGONAUTS[0] in header and are_rows else None


def _algonauts(table: Table) -> Transcript:
    pieces: list[Piece] = []
    for line, *cells in zip(table.lines, *map(table.text, ALGONAUTS), strict=True):
        try:
            words, *times = (cell or "[]" for cell in cells)
            lists: list[list] = [ast.literal_eval(words) if words != "[]" else [], *map(json.loads, times)]
            pieces += [
                Piece(float(onset), round(onset + duration, 9), str(word))
                for word, onset, duration in zip(*lists, strict=True)
            ]
        except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
            raise InputError(
                f"{table.path}, line {line}: {some(ALGONAUTS)} must be lists of one length; download the file again"
            ) from None
    return Transcript([pieces], len(table.rows) * ALGONAUTS_TR)
