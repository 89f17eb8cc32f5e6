"""SRT and WebVTT. A word's times are estimated from its cue's, unless a highlight or a timestamp gives them."""

import html
import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from boldcast.errors import InputError
from boldcast.study.transcripts.captions import Caption, marked_words, without_repeats
from boldcast.study.transcripts.cues import from_cues
from boldcast.study.transcripts.transcript import Transcript

TIMING = re.compile(r"^\s*[\d:]+[.,]\d+\s*-->", re.M)
# YouTube leaves a caption's top line empty, which would end the caption before its text.
EMPTY_TOP_LINE = re.compile(r"(-->.*\n)\n(?!NOTE\b|\d+$|.*\n?.*-->)(?=.)", re.M)
UNUSUAL_TAG = re.compile(r"<(?!/?(?:[biu]|font)\b)", re.I)
RUBY = re.compile(r"<(r[tp])>.*?(?:</\1>|(?=</ruby>))")  # a reading aid above a word, which is not said as well
# webvtt-py rewrites SRT's tags, and takes those that it does not know for text. Unicode's noncharacters hide them.
HIDE, REVEAL = str.maketrans("<{", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", "<{")


def is_subtitles(text: str) -> bool:
    """Return whether the text starts as SRT or WebVTT does."""
    return text.lstrip().startswith("WEBVTT") or bool(TIMING.search(text[:2000]))


def read_subtitles(path: Path, text: str) -> Transcript:
    """Parse SRT or WebVTT. `path` names the file in errors."""
    import webvtt

    text, emptied = EMPTY_TOP_LINE.subn(r"\1<c></c>\n", text.strip())
    text, rubies = RUBY.subn("", text)
    try:
        shown = _captions(text)
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise InputError(f"{path} is not valid SRT or WebVTT ({error}); save it again from a subtitle editor") from None
    if len(shown) < (timings := len(re.findall(r"^.*\d\s*-+>\s*\d.*\n.", text, re.M))):
        raise InputError(
            f"{path}: {timings - len(shown)} cues are malformed; time each as 00:01:02,500 --> 00:01:04,000"
        )
    cues = without_repeats(shown)
    transcript = replace(from_cues(cues), end=max((caption.end for caption in shown), default=0.0))
    if words := marked_words(shown, "u"):
        is_plain = [(round(start, 6), round(end, 6), word) for start, end, word in words] == [
            piece[:3] for piece in transcript.pieces
        ]
    else:
        is_plain = cues == [[(caption.start, caption.end, caption.text)] for caption in shown if caption.text.strip()]
        is_plain &= not any("<c>" in caption.markup for caption in shown)
    corrections = {"captions"} if emptied or rubies or not is_plain else set()
    if not text.startswith("WEBVTT") and UNUSUAL_TAG.search(text):
        corrections.add("srt tags")  # stored features may come from a parser that took these for text
    if not text.startswith("WEBVTT") and any("-->" in caption.markup for caption in shown):
        corrections.add("srt arrows")  # or from one that took an arrow in the text for a cue's times
    return replace(transcript, corrections=transcript.corrections | corrections)


def _captions(text: str) -> list[Caption]:
    """Return the captions with their markup as the file has it."""
    import webvtt

    if text.startswith("WEBVTT"):
        return [Caption(*_span(each), each.raw_text) for each in webvtt.from_buffer(io.StringIO(text)).captions]
    captions = webvtt.from_buffer(io.StringIO(text.translate(HIDE)), format="srt").captions
    return [Caption(*_span(each), html.unescape(each.raw_text).translate(REVEAL)) for each in captions]


def _span(caption: Any) -> tuple[float, float]:
    start, end = (time.in_seconds() + time.milliseconds / 1000 for time in (caption.start_time, caption.end_time))
    return start, end
