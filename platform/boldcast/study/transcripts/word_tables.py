"""Tables of words: plain ones, BIDS events, Gentle's and Whisper's, and the Algonauts challenge's."""

import ast
import csv
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, some
from boldcast.study.tables import HEADER_WITHIN_LINES, NUMBER, Table, headerless_table, read_table
from boldcast.study.transcripts.transcript import Interval, Transcript, from_cues, is_word

WORD = ("word", "words", "token", "text")
ONSET = ("onset", "start", "start_time", "onset_time", "word_onset", "xmin", "tmin")
OFFSET = ("offset", "end", "end_time", "offset_time", "word_offset", "stop", "xmax", "tmax")
ALGONAUTS = ("words_per_tr", "onsets_per_tr", "durations_per_tr")
ALGONAUTS_TR = 1.49
LONGEST_WORD = 30.0


def read_word_table(path: Path, text: str) -> Transcript:
    if _is_gentle(text):
        return _gentle(headerless_table(path, ["word", "aligned", "onset", "offset"]))
    table = read_table(path, (), [*WORD, *ONSET, *OFFSET, "duration", *ALGONAUTS])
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
    is_cues = word == "text" and any(len(text.split()) > 1 for _, _, text in intervals)
    return from_cues(intervals) if is_cues else Transcript(intervals)


def timed_rows(table: Table, word: str, onset: str = "onset", offset: str = "") -> list[Interval]:
    """Without an `offset` column, a word lasts for its `duration`."""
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


def _is_gentle(text: str) -> bool:
    """It has no header: the word, its aligned form, and two times that are blank if it was not found."""
    lines = [line for line in text[:5000].splitlines()[:HEADER_WITHIN_LINES] if line.strip(" \t;,")]
    separator = max("\t;,", key=lambda mark: "".join(lines[:1]).count(mark) == 3)
    times = [cell.strip() for line in lines for cell in next(csv.reader([line], delimiter=separator))[2:]]
    return len(times) == 2 * len(lines) > 0 and all(NUMBER.fullmatch(cell) for cell in times if cell)


def _gentle(table: Table) -> Transcript:
    rows = zip(table.numbers("onset").tolist(), table.numbers("offset").tolist(), table.text("word"), strict=True)
    intervals = [row for row in rows if np.isfinite(row[0] + row[1])]
    if not intervals:
        raise InputError(f"{table.path} has no header with the columns word, onset and offset; add one")
    return Transcript(intervals, dropped=len(table.rows) - len(intervals))


def _algonauts(table: Table) -> Transcript:
    intervals: list[Interval] = []
    for line, *cells in zip(table.lines, *map(table.text, ALGONAUTS), strict=True):
        try:
            lists: list[list] = [[] if cell in ("", "[]") else ast.literal_eval(cell) for cell in cells]
            intervals += [
                (float(onset), round(onset + duration, 9), str(word))
                for word, onset, duration in zip(*lists, strict=True)
            ]
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise InputError(
                f"{table.path}, line {line}: {some(ALGONAUTS)} must be lists of one length; download the file again"
            ) from None
    return Transcript(intervals, len(table.rows) * ALGONAUTS_TR)
