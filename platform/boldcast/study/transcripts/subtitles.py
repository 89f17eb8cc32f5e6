"""SRT and WebVTT. Their times are for whole cues, so a word's own are estimated."""

import html
import io
import re
from pathlib import Path
from typing import Any

from boldcast.errors import InputError
from boldcast.study.transcripts.transcript import Interval, Transcript, from_cues

TIMING = re.compile(r"^\s*[\d:]+[.,]\d+\s*-->", re.M)
HIGHLIGHT = re.compile(r"<u>(.*?)</u>", re.S)


def is_subtitles(text: str) -> bool:
    return text.lstrip().startswith("WEBVTT") or bool(TIMING.search(text[:2000]))


def read_subtitles(path: Path, text: str) -> Transcript:
    import webvtt

    text = text.strip()
    try:
        captions = webvtt.from_buffer(io.StringIO(text), format="vtt" if text.startswith("WEBVTT") else "srt").captions
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise InputError(f"{path} is not valid SRT or WebVTT ({error}); save it again from a subtitle editor") from None
    if len(captions) < (timings := len(re.findall(r"^.*\d\s*-+>\s*\d.*\n.", text, re.M))):
        raise InputError(
            f"{path}: {timings - len(captions)} cues are malformed; time each as 00:01:02,500 --> 00:01:04,000"
        )
    if sum(len(HIGHLIGHT.findall(caption.raw_text)) == 1 for caption in captions) > len(captions) / 2:
        # Whisper's highlighting repeats a line for each of its words, and so times them.
        words = [(*_span(caption), word) for caption in captions for word in HIGHLIGHT.findall(caption.raw_text)]
        return Transcript([(start, end, html.unescape(word)) for start, end, word in words])
    rolls = any("<c>" in caption.raw_text for caption in captions)  # automatic captions repeat the line above
    cues: list[Interval] = []
    shown: list[str] = []
    for caption in captions:
        lines = [line.strip() for line in html.unescape(caption.text).splitlines() if line.strip()]
        cues.append((*_span(caption), "\n".join(lines[1:] if rolls and lines[:1] == shown[-1:] else lines)))
        shown = lines or shown
    return from_cues(cues)


def _span(caption: Any) -> tuple[float, float]:
    start, end = (time.in_seconds() + time.milliseconds / 1000 for time in (caption.start_time, caption.end_time))
    return start, end
