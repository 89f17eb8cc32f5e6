"""Timed words, from a file in any of the formats that they come in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from boldcast.errors import InputError
from boldcast.study.clock import LONGEST, ticks
from boldcast.study.tables import plain, read_text
from boldcast.study.transcripts.cues import spread_sentences
from boldcast.study.transcripts.json_words import is_json, read_json_words
from boldcast.study.transcripts.order import reading_order, without_overruns
from boldcast.study.transcripts.spacing import plain_spaces, spaces_before, whole_words
from boldcast.study.transcripts.subtitles import is_subtitles, read_subtitles
from boldcast.study.transcripts.textgrid import is_textgrid, read_textgrid, textgrid_end
from boldcast.study.transcripts.transcript import Interval, Passage, Piece, is_unspelled, is_word
from boldcast.study.transcripts.word_tables import LONGEST_WORD, algonauts_end, read_word_table

READERS = ((is_textgrid, read_textgrid), (is_json, read_json_words), (is_subtitles, read_subtitles))
STYLE_TAG = re.compile(r"</?[ibu]>")
BRACKETED = re.compile(r"<.*>|\[.*\]|\{.*\}")  # as a model's special tokens are


@dataclass(frozen=True, eq=False)
class Words:
    """A transcript's timed pieces, in the order of its text. Most are words; some are characters or parts of words."""

    text: list[str]
    onsets: np.ndarray  # (pieces,)
    offsets: np.ndarray  # (pieces,), when the text up to and including each has been said, so they never fall
    end: float  # when the transcript ends
    estimated: int = 0  # how many pieces have times that were not measured
    dropped: int = 0  # how many further words an aligner did not find in the sound
    spaces: Sequence[bool] = ()  # whether a space precedes each piece; by default, as in English
    whole: Sequence[Interval] = ()  # the spoken words with their own times, by offset; an unspelled one is blank
    corrections: tuple[str, ...] = ()  # the special rules that reading the file needed; they enter its features' keys

    def ended_before(self, times: np.ndarray) -> np.ndarray:
        """Count the pieces that end before each time. A piece that ends exactly at that time is not counted."""
        return np.searchsorted(ticks(self.offsets), ticks(times))

    def pieces(self) -> list[str]:
        """Return each piece with the space, if any, that precedes it in running text."""
        spaces = self.spaces or plain_spaces(self.text)
        return [f" {text}" if spaced else text for text, spaced in zip(self.text, spaces, strict=True)]

    def between(self, starts: np.ndarray, ends: np.ndarray) -> list[str]:
        """Return the text that ends within each span from `starts` to `ends`."""
        pieces = self.pieces()
        spans = zip(self.ended_before(starts), self.ended_before(ends), strict=True)
        return ["".join(pieces[first:stop]).strip() for first, stop in spans]


def stated_end(path: Path) -> float | None:
    """Return when a transcript ends, if its format shows that without being parsed, or else None."""
    text = read_text(path)
    return textgrid_end(text) if is_textgrid(text) else algonauts_end(text)


def read_words(path: Path) -> Words:
    """Read a transcript in any supported format, which is recognised by its content."""
    text = "\n".join(line.rstrip(" ") for line in plain(read_text(path)).splitlines())
    transcript = next((read for recognises, read in READERS if recognises(text)), read_word_table)(path, text)
    end = max([transcript.end, *(piece.offset for piece in transcript.pieces)])
    is_styled = any(STYLE_TAG.search(piece.text) for piece in transcript.pieces)
    cleaned = [list(map(_cleaned, passage)) for passage in transcript.passages]
    transcript = spread_sentences(replace(transcript, passages=cleaned))
    passages = [_text_of(passage) for passage in transcript.passages]
    listed = [piece for passage in passages for piece in passage]
    _check_times(path, listed, end)

    order = reading_order(passages)
    pieces = [listed[number] for number in order]
    texts, spaces = [piece.text for piece in pieces], spaces_before(pieces)
    onsets, stated = (np.array([piece[side] for piece in pieces], float) for side in (0, 1))
    offsets = without_overruns(onsets, stated)
    for at in np.flatnonzero(offsets != stated):
        pieces[at] = pieces[at]._replace(offset=offsets[at])
    whole = whole_words(pieces, spaces)
    whole += [(piece.onset, piece.offset, "") for piece in transcript.pieces if is_unspelled(piece.text)]
    found = {
        "order": order != sorted(range(len(listed)), key=lambda number: (listed[number].offset, listed[number].onset)),
        "spacing": spaces != plain_spaces(texts),
        "labels": is_styled or any(BRACKETED.search(text) or not is_word(text) for text in texts),
    }
    corrections = tuple(sorted(transcript.corrections | {name for name, applies in found.items() if applies}))
    return Words(
        texts,
        onsets,
        np.maximum.accumulate(offsets),
        end,
        transcript.estimated,
        transcript.dropped,
        spaces,
        sorted(whole, key=lambda word: word[1]),
        corrections,
    )


def _cleaned(piece: Piece) -> Piece:
    if piece.text.isascii() and piece.text.isalpha():  # the common case
        return piece
    return piece._replace(text=plain(STYLE_TAG.sub("", piece.text).strip()))


def _text_of(passage: Passage) -> Passage:
    """Drop pauses, noises and unspelled words, without joining the pieces on either side of them."""
    kept, follows_text = [], True
    for piece in passage:
        if is_text := piece.is_text:
            kept.append(piece if follows_text or piece.spaced else piece._replace(spaced=None))
        follows_text = is_text
    return kept


def _check_times(path: Path, pieces: list[Piece], end: float) -> None:
    for onset, offset, text, *_ in pieces:
        if not offset >= onset:
            raise InputError(
                f"{path}: '{text}' ends at {offset:g} s, before it starts at {onset:g} s; correct its times"
            )
    if end > LONGEST or (pieces and np.median([piece.offset - piece.onset for piece in pieces]) > LONGEST_WORD):
        raise InputError(f"{path}: the word times look like milliseconds or run past 48 hours; give seconds")
