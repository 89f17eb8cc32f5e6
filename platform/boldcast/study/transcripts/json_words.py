"""The JSON of Whisper, WhisperX, Hugging Face's pipeline and Gentle, or a plain list of timed words."""

import json
import math
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from boldcast.errors import InputError
from boldcast.study.tables import plain
from boldcast.study.transcripts.cues import from_cues, spread
from boldcast.study.transcripts.spacing import UNSPACED_LETTER, with_text
from boldcast.study.transcripts.transcript import Interval, Passage, Piece, Transcript


def is_json(text: str) -> bool:
    """Return whether the text starts as a JSON transcript does."""
    return "".join(text[:200].split()).startswith(('{"', "[{", "[]"))


def read_json_words(path: Path, text: str) -> Transcript:
    """Parse a JSON transcript. `path` names it in errors."""
    try:
        return _read(json.loads(text))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: {error.msg}; the JSON is broken or cut off, so copy it again"
        ) from None
    except KeyError, TypeError, ValueError, AttributeError, RecursionError:
        raise InputError(
            f"{path} has no `segments` or `words` with a start and an end; give a timed transcript"
        ) from None


def _read(document: Any) -> Transcript:
    document = {"words": document} if isinstance(document, list) else document
    text = document.get("transcript", document.get("text"))
    if listed := document.get("words") or (not document.get("segments") and document.get("word_segments")):
        lost = [word.get("case") == "not-found-in-audio" for word in listed]
        untimed = [_span(word) is None and not is_lost for word, is_lost in zip(listed, lost, strict=True)]
        if any(untimed) and "word_segments" not in document:
            raise KeyError("start")
        return _listed(listed, text, lost)
    key = next((key for key in ("segments", "chunks") if key in document), "words")
    segments = document[key]
    if key == "chunks" and all(not chunk.get("words") and len(chunk["text"].split()) <= 1 for chunk in segments):
        if not all(map(_span, segments)):
            raise KeyError("start")
        return _listed(segments, text, [False] * len(segments))
    parts = [_segment(segment, key == "segments") for segment in segments]
    return Transcript(
        [passage for part in parts for passage in part.passages],
        estimated=sum(part.estimated for part in parts),
        corrections=frozenset().union(*(part.corrections for part in parts)),
    )


def _listed(words: list[dict], text: object, lost: list[bool]) -> Transcript:
    """Read words that have no segments. They keep their listed order only if the running text confirms it."""
    found = [word for word, is_lost in zip(words, lost, strict=True) if not is_lost]
    timed = iter(_filled(found, None, None))
    intervals = [(0.0, 0.0, _text(word)) if is_lost else next(timed) for word, is_lost in zip(words, lost, strict=True)]
    pieces = _pieces(intervals)
    written = with_text(pieces, plain(text)) if isinstance(text, str) else None
    passages: list[Passage] = []
    for piece, is_lost, follows_lost in zip(written or pieces, lost, [False, *lost], strict=False):
        if not is_lost:
            if not passages or not (written or piece.spaced is False):
                passages.append([])
            passages[-1].append(piece._replace(spaced=None) if follows_lost and not piece.spaced else piece)
    estimated = sum(_span(word) is None for word in found)
    return Transcript(passages, 0.0, estimated, sum(lost), _respelled(pieces, written))


def _segment(segment: dict, is_utterance: bool) -> Transcript:
    start, end = _span(segment) or (None, None)
    text = segment.get("text")
    if words := segment.get("words"):
        pieces = _pieces(_filled(words, start, end))
        written = with_text(pieces, plain(text)) if isinstance(text, str) else None
        estimated = sum(_span(word) is None for word in words)
        return Transcript([written or pieces], estimated=estimated, corrections=_respelled(pieces, written))
    if start is None or end is None or text is None:
        raise KeyError("start")
    if len(text.split()) == 1 and not (is_utterance and UNSPACED_LETTER.search(text)):
        return Transcript([_pieces([(start, end, text)])])
    cue = from_cues([[(start, end, text)]])
    first = [piece._replace(spaced=text[0].isspace() or None) for piece in cue.pieces[:1]]
    return replace(cue, passages=[first + cue.pieces[1:]])


def _pieces(intervals: list[Interval]) -> list[Piece]:
    """Make pieces of intervals. Whisper starts each word with a space, so a piece without one continues a word."""
    gaps = [
        text[:1].isspace() or before[-1:].isspace()
        for (_, _, text), (_, _, before) in zip(intervals, [(0, 0, ""), *intervals], strict=False)
    ]
    # A stray space or two in a list of bare words says nothing of the others.
    are_marked = any(gaps) and 3 * sum(gaps) >= sum(text.lstrip()[:1].isalnum() for _, _, text in intervals)
    return [
        Piece(onset, offset, plain(text.strip()), gap or (False if are_marked and index else None))
        for index, ((onset, offset, text), gap) in enumerate(zip(intervals, gaps, strict=True))
    ]


def _respelled(pieces: list[Piece], written: list[Piece] | None) -> frozenset[str]:
    is_same = not written or [piece.text for piece in pieces] == [piece.text for piece in written]
    return frozenset(() if is_same else ["punctuation"])


def _text(word: dict) -> str:
    """Return a word's text, or `<unk>` for one that Gentle heard and did not find in the transcript."""
    return str(word.get("word", word.get("text")) or ("<unk>" if word.get("case") == "not-found-in-transcript" else ""))


def _span(item: dict) -> tuple[float, float] | None:
    start, end = item.get("timestamp") or (item.get("start", item.get("onset")), item.get("end", item.get("offset")))
    if start is not None and end is None and (item.get("duration") is not None or "timestamp" in item):
        end = float(start) + float(item.get("duration", 0))
    return None if start is None or end is None or math.isnan(float(start) + float(end)) else (float(start), float(end))


def _filled(words: list[dict], start: float | None, end: float | None) -> list[Interval]:
    """Time every word. Those without times, such as WhisperX's numerals, share the gap between their neighbours."""
    spans = [_span(word) for word in words]
    texts = [_text(word) for word in words]
    intervals: list[Interval] = []
    for is_timed, group in groupby(range(len(words)), lambda index: spans[index] is not None):
        indices = list(group)
        if is_timed:
            intervals += [(*span, texts[index]) for index in indices if (span := spans[index])]
            continue
        following = spans[indices[-1] + 1] if indices[-1] + 1 < len(words) else None
        known = [
            time
            for time in (intervals[-1][1] if intervals else start, following[0] if following else end)
            if time is not None
        ]
        intervals += spread(min(known), max(known), [texts[index] for index in indices])
    return intervals
