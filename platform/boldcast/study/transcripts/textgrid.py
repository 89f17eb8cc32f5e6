"""Praat TextGrids in their long, short and chronological forms."""

import re
from collections.abc import Iterator
from pathlib import Path

from boldcast.errors import InputError, some
from boldcast.study.transcripts.transcript import Interval, Transcript, as_passages

# The forms differ only in their labels, so only strings and free-standing numbers are kept.
TOKEN = re.compile(r'"((?:[^"]|"")*)"|![^\r\n]*|(?<![^\s=])([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)')
WORD_TIER = re.compile(r"(.*[\s_-])?(words?|mots?|tokensalign|ort(-mau)?)", re.I)


def is_textgrid(text: str) -> bool:
    """Return whether the text starts as a Praat TextGrid does."""
    return "TextGrid" in text[:200] and text.lstrip().startswith(("File type", '"'))


def read_textgrid(path: Path, text: str) -> Transcript:
    """Parse the word tiers of a TextGrid, of which there may be one for each speaker."""
    try:
        tiers, end = _parse(_tokens(text))
    except StopIteration, ValueError, IndexError, TypeError:
        raise InputError(f"{path} is not a complete TextGrid; save it again from Praat as a text file") from None
    chosen = [tier for tier in tiers if WORD_TIER.fullmatch(tier[0].strip())] or tiers[: len(tiers) == 1]
    if not chosen:
        raise InputError(f"{path} has no word tier among {some(name for name, _ in tiers)}; name that tier 'words'")
    return Transcript(as_passages(interval for _, intervals in chosen for interval in intervals), end)


def textgrid_end(text: str) -> float | None:
    """Return the end time in a TextGrid's header, or None if it has none."""
    numbers = [match[2] for match in TOKEN.finditer(text[:500]) if match[2]]
    return float(numbers[1]) if len(numbers) > 1 else None


def _tokens(text: str) -> Iterator[str]:
    for match in TOKEN.finditer(text):
        if match.lastindex:
            yield match[match.lastindex].replace('""', '"')


def _parse(tokens: Iterator[str]) -> tuple[list[tuple[str, list[Interval]]], float]:
    def take(count: int) -> list[str]:
        return [next(tokens) for _ in range(count)]

    def read_item(tier: int) -> None:
        *times, label = take(3 if classes[tier] == "IntervalTier" else 2)
        tiers[tier][1].append((float(times[0]), float(times[-1]), label))

    chronological = "chronological" in next(tokens)
    *_, end, count = take(3 if chronological else 4)
    classes: list[str] = []
    tiers: list[tuple[str, list[Interval]]] = []
    for tier in range(int(count)):
        tier_class, name, _, _ = take(4)
        classes.append(tier_class)
        tiers.append((name, []))
        for _ in range(0 if chronological else int(next(tokens))):
            read_item(tier)
    if chronological:
        for number in tokens:
            read_item(int(number) - 1)
    return [tier for tier, tier_class in zip(tiers, classes, strict=True) if tier_class == "IntervalTier"], float(end)
