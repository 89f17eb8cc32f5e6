"""Captions that show a word more often than it is said: highlighted, rolling and growing ones."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise

from boldcast.study.transcripts.cues import NOT_SPOKEN, Cue

TAG = re.compile(r"(<.*?>)")
STYLE = re.compile(r"<(/?)(u|b|i|c|font|span)\b.*>", re.I)
TIMESTAMP = re.compile(r"<(?:(\d+):)?(\d+):(\d+[.,]\d+)>")
MARKED = re.compile(r"<(u|b|i|c|font|span)\b[^>]*>(.*?)</\1>", re.I | re.S)
TRAILING_PUNCTUATION = re.compile(r"[^\w\s]*")
INSTANT = 0.05  # seconds; too short for a line to be said, or to be seen as a break between two captions


@dataclass(frozen=True)
class Caption:
    """The text that a subtitle file shows from one time to another."""

    start: float
    end: float
    markup: str  # its lines, with their tags

    @cached_property
    def text(self) -> str:
        """The caption's text without its tags."""
        return _without_tags(self.markup)

    @cached_property
    def lines(self) -> list[str]:
        """The lines of the text, without their padding."""
        return [line.strip() for line in self.text.rstrip().split("\n")]

    def styles(self) -> list[tuple[str, ...]]:
        """Return, for each character of the text, the tags that are open there."""
        styles: list[tuple[str, ...]] = []
        opened: tuple[str, ...] = ()
        for index, part in enumerate(TAG.split(self.markup)):
            if index % 2 == 0:
                styles += [opened] * len(html.unescape(part))
            elif style := STYLE.fullmatch(part):
                opened = opened[:-1] if style[1] else (*opened, part)
        return styles

    def cue(self) -> Cue:
        """Return the text as a cue, divided at any timestamps within it."""
        stamps = list(TIMESTAMP.finditer(self.markup))
        times = [self.start]
        for hours, minutes, seconds in (stamp.groups() for stamp in stamps):
            time = 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
            times.append(min(max(time, times[-1]), self.end))
        parts = map(_without_tags, TIMESTAMP.split(self.markup)[:: TIMESTAMP.groups + 1])
        return list(zip(times, [*times[1:], self.end], parts, strict=True))


def _without_tags(markup: str) -> str:
    return "".join(map(html.unescape, TAG.split(markup)[::2]))


def without_repeats(captions: Sequence[Caption]) -> list[Cue]:
    """Return cues that hold each spoken word once. A line that simply equals the one before counts as said again."""
    captions = list(dict.fromkeys(captions))  # copies with the same times are layers of one picture
    runs = [list(run) for _, run in groupby(captions, lambda caption: caption.text.split())]
    highlighted = [_highlighted(run) for run in runs]
    if any(_lights_most(line) for lines in highlighted for line in lines):
        return [
            cue
            for run, lines in zip(runs, highlighted, strict=True)
            for cue in ([_filled(line, run) for line in lines] or [caption.cue() for caption in run])
        ]
    if _marks_each_word(captions):
        return [[(start, end, TAG.sub("", word))] for start, end, word in marked_words(captions)]
    return _grown([caption.cue() for caption in _unrolled(captions)])


def marked_words(captions: Sequence[Caption], tag: str | None = None) -> Cue:
    """Return the text inside this tag, or any, with its caption's times, if most captions mark exactly one part."""
    found = [[text for name, text in MARKED.findall(caption.markup) if tag in (None, name)] for caption in captions]
    if 2 * sum(len(words) == 1 for words in found) <= len(captions):
        return []
    return [
        (caption.start, caption.end, html.unescape(word).strip())
        for caption, words in zip(captions, found, strict=True)
        for word in words
    ]


def _marks_each_word(captions: Sequence[Caption]) -> bool:
    """Return whether each caption marks one new word, and the rest of it is context that the one before shows too."""
    if not (marked_words(captions, "u") or (len(captions) > 2 and marked_words(captions))):
        return False
    if any(TIMESTAMP.search(caption.markup) for caption in captions):
        return False
    shared = []
    for before, caption in pairwise(captions):
        rest = _without_tags(MARKED.sub(" ", caption.markup)).split()
        shared.append(2 * sum(map(before.text.split().__contains__, rest)) >= len(rest) > 0)
    return 2 * sum(shared) > len(shared) or not shared


Highlight = tuple[Caption, int, int]  # with the first character that it lights up, and the one after its last


def _highlighted(run: Sequence[Caption]) -> list[list[Highlight]]:
    """Return each pass of a highlight through consecutive captions that have the same text."""
    text = run[0].text
    letters = [at for at, character in enumerate(text) if not character.isspace()]
    if len(run) < 2 or len({caption.markup for caption in run}) < 2:
        return []
    styles = [
        [style for style, character in zip(caption.styles(), caption.text, strict=True) if not character.isspace()]
        for caption in run
    ]
    changing = [index for index, own in enumerate(zip(*styles, strict=True)) if len(set(own)) > 1]
    if not changing or any(TIMESTAMP.search(caption.markup) for caption in run):
        return []
    # The end of the line starts out unsaid, unless the line is lit all at once.
    unsaid = styles[0][changing[-1]] if any(len(set(own)) > 1 for own in styles) else ()
    lines: list[list[Highlight]] = []
    reached = len(text) + 1
    for caption, own in zip(run, styles, strict=True):
        if not (lit := [letters[index] for index in changing if own[index] != unsaid]):
            continue
        stop = TRAILING_PUNCTUATION.match(text, lit[-1] + 1).end()  # type: ignore[union-attr]
        if stop < reached or (stop == reached and len(lines[-1]) == 1 and stop > letters[-1]):
            lines.append([])
            reached = 0
        if stop > reached:
            lines[-1].append((caption, next(at for at in lit if at >= reached), reached := stop))
    return lines


def _lights_most(line: Sequence[Highlight]) -> bool:
    """Return whether a highlight follows the speech, and does not only stress a word or two."""
    text = line[0][0].text
    lit = "".join(text[first:stop] for _, first, stop in line)
    return len(line) > 1 and 2 * sum(map(str.isalpha, lit)) > sum(map(str.isalpha, NOT_SPOKEN.sub("", text)))


def _filled(line: Sequence[Highlight], run: Sequence[Caption]) -> Cue:
    """Make a cue of one pass of a highlight. Words that are never lit take the time between their neighbours."""
    text, cue, reached = run[0].text, Cue(), 0
    before, after = run[: run.index(line[0][0])], run[run.index(line[-1][0]) + 1 :]
    time = before[-1].start if before else line[0][0].start
    for caption, first, stop in line:
        if any(map(str.isalnum, skipped := text[reached:first])):
            cue.append((min(time, caption.start), caption.start, skipped))
            reached = first
        cue.append((caption.start, caption.end, text[reached:stop]))
        time, reached = caption.end, stop
    return [*cue, (time, max(time, after[0].end) if after else time, text[reached:])]


def _unrolled(captions: Sequence[Caption]) -> Iterator[Caption]:
    """Yield the captions without the lines that have only moved up, if the file's captions roll."""
    shown = [caption for caption in captions if caption.text.strip()]
    repeats = [0, *(_repeated_lines(*pair) for pair in pairwise(shown))][: len(shown)]
    moved = [
        count > 0 for count, caption in zip(repeats, shown, strict=True) if len([*filter(None, caption.lines)]) > 1
    ]
    flashes = any(count and each.end - each.start < INSTANT for count, each in zip(repeats, shown, strict=True))
    is_youtubes = any("<c>" in caption.markup for caption in shown)
    rolls = is_youtubes or (2 * sum(moved) > len(moved) and (flashes or sum(moved) > 1))
    for count, caption in zip(repeats, shown, strict=True):
        yield replace(caption, markup="\n".join(caption.markup.split("\n")[count:])) if rolls and count else caption


def _repeated_lines(before: Caption, caption: Caption) -> int:
    """Count a caption's first lines that were the last of the one before. A line with its own times is new."""
    lines = caption.lines
    untimed = next((at for at, line in enumerate(caption.markup.split("\n")) if TIMESTAMP.search(line)), len(lines))
    counts = [count for count in range(1, untimed + 1) if lines[:count] == before.lines[-count:]]
    if moved := [count for count in counts if count < len(lines)]:
        return len(lines) if caption.end - caption.start < INSTANT and len(lines) in counts else max(moved)
    return max(counts, default=0) if caption.start - before.end < INSTANT else 0


def _grown(cues: list[Cue]) -> list[Cue]:
    """Keep only the added words of each cue that extends the one before, if most cues do."""
    texts = ["".join(text for _, _, text in cue).rstrip() for cue in cues]
    grows = [
        bool(shown)
        and len(after) == 1
        and after[0][0] - before[-1][1] < INSTANT
        and shown == text[: len(shown)] != text
        for (before, after), (shown, text) in zip(pairwise(cues), pairwise(texts), strict=True)
    ]
    if sum(grows) < max(2, len(grows) / 2):
        return cues
    grown = cues[:1]
    for extends, cue, shown in zip(grows, cues[1:], texts, strict=False):
        start, end, text = cue[0]
        if extends:
            grown[-1] = [*grown[-1], (start, end, text[len(shown) :])]
        else:
            grown.append(cue)
    return grown
