"""The JSON of Whisper, WhisperX, Hugging Face's pipeline and Gentle, or a plain list of timed words."""

import json
import math
from itertools import groupby
from pathlib import Path
from typing import Any

from boldcast.errors import InputError
from boldcast.study.transcripts.transcript import Interval, Transcript, from_cues, spread


def is_json(text: str) -> bool:
    return "".join(text[:200].split()).startswith(('{"', "[{", "[]"))


def read_json_words(path: Path, text: str) -> Transcript:
    try:
        return _read(json.loads(text))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: {error.msg}; the JSON is broken or cut off, so copy it again"
        ) from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise InputError(
            f"{path} has no `segments` or `words` with a start and an end; give a timed transcript"
        ) from None


def _read(document: Any) -> Transcript:
    document = {"words": document} if isinstance(document, list) else document
    if listed := document.get("words") or (not document.get("segments") and document.get("word_segments")):
        found = [word for word in listed if word.get("case") != "not-found-in-audio"]
        if any(_span(word) is None for word in found) and "word_segments" not in document:
            raise KeyError("start")
        return _filled(found, None, None, dropped=len(listed) - len(found))
    parts = []
    for segment in document[next((key for key in ("segments", "chunks") if key in document), "words")]:
        start, end = _span(segment) or (None, None)
        if segment.get("words"):
            parts.append(_filled(segment["words"], start, end))
        elif start is None or end is None:
            raise KeyError("start")
        elif len(segment["text"].split()) == 1:
            parts.append(Transcript([(start, end, segment["text"])]))
        else:
            parts.append(from_cues([(start, end, segment["text"])]))
    intervals = [interval for part in parts for interval in part.intervals]
    return Transcript(intervals, estimated=sum(part.estimated for part in parts))


def _span(item: dict) -> tuple[float, float] | None:
    start, end = item.get("timestamp") or (item.get("start", item.get("onset")), item.get("end", item.get("offset")))
    if start is not None and end is None and (item.get("duration") is not None or "timestamp" in item):
        end = float(start) + float(item.get("duration", 0))
    return None if start is None or end is None or math.isnan(float(start) + float(end)) else (float(start), float(end))


def _filled(words: list[dict], start: float | None, end: float | None, dropped: int = 0) -> Transcript:
    """WhisperX cannot time a numeral, so such words share the time between their neighbours."""
    spans = [_span(word) for word in words]
    texts = [str(word.get("word", word.get("text")) or "") for word in words]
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
    return Transcript(intervals, estimated=spans.count(None), dropped=dropped)
