"""Text that is timed as a whole, such as a subtitle or a sentence in one cell, spread over its time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import regex

from boldcast.study.transcripts.spacing import UNSPACED, UNSPACED_LETTER
from boldcast.study.transcripts.transcript import UNSPELLED, Interval, Passage, Piece, Transcript, is_unspelled

Cue = list[Interval]  # the parts of one text, each with its own times

# Sounds, songs and speakers, as subtitles mark them: [squawk], (sighs), ♪, NAR:, [SPEAKER_00]: and a leading dash.
NOT_SPOKEN = regex.compile(
    rf"(?!(?i:{UNSPELLED.pattern}))(?:\[[^]]*\]:?|\([^)]*\)|\{{[^}}]*\}})|\uff08[^\uff09]*\uff09|【[^】]*】|[♪♫]"
    r"|^\s*(?:[-–]|>>)?\s*(?:[A-Z][A-Z_\d]+:)?",
    regex.M,
)
# In a script without spaces: one character, or one word of another script, with its punctuation.
UNIT = regex.compile(
    rf"\W*(?:(?={UNSPACED})\X|[\w--{UNSPACED}]+(?:[.,:'’-][\w--{UNSPACED}]+)*)[\W--[\p{{Ps}}\p{{Pi}}]]*|\W+", regex.V1
)
TOKEN = regex.compile(r"\S+")
WIDE_BRACKETS = regex.compile(r"[\uff08【]")
# A cell of a script without spaces holds a sentence if it has this many characters in this many seconds, or more.
SENTENCE_SIZES = ((4, 1.5), (13, 0.0))


def spread(start: float, end: float, words: Sequence[str]) -> list[Interval]:
    """Share a span among its words, by their lengths."""
    letters = list(accumulate((len(word) + 1 for word in words), initial=0))
    times = [round(start + (end - start) * count / max(letters[-1], 1), 6) for count in letters]
    return list(zip(times, times[1:], words, strict=False))


def from_cues(cues: Sequence[Cue]) -> Transcript:
    """Make a transcript of cues, sharing each one's time among its words and dropping what is not spoken."""
    passages, estimated, corrections = [], 0, set()
    for cue in cues:
        text = "".join(part for _, _, part in cue)
        # A line break says nothing of spacing, so it can stand in for what is not spoken.
        spoken = NOT_SPOKEN.sub(lambda match: "\n" * len(match[0]), text)
        passage: Passage = []
        borders = list(accumulate((len(part) for _, _, part in cue), initial=0))
        for (start, end, _), first, stop in zip(cue, borders, borders[1:], strict=False):
            tokens = [
                (match.start(), match[0]) for match in TOKEN.finditer(spoken, first, stop) if match[0] not in "-–"
            ]
            # Parts have measured times, so a short one is a word in any script.
            divides = len(cue) == 1 or _is_sentence(Piece(start, end, spoken[first:stop]))
            units = [unit for token in tokens for unit in _units(*token)] if divides else tokens
            intervals = spread(start, end, [unit for _, unit in units])
            passage += [
                Piece(*interval, _is_spaced(spoken, at), True)
                for interval, (at, _) in zip(intervals, units, strict=True)
            ]
            estimated += len(units) if len(cue) == 1 or len(units) > 1 else 0
            if units != tokens or WIDE_BRACKETS.search(text):
                corrections.add("characters")
        if any(is_unspelled(piece.text) and piece.text[0] in "[{" for piece in passage):
            corrections.add("labels")
        passages.append(passage if len(passage) != 1 else [passage[0]._replace(in_sentence=False)])
    end = max((end for cue in cues for _, end, _ in cue), default=0.0)
    return Transcript(passages, end, estimated, corrections=frozenset(corrections))


def spread_sentences(transcript: Transcript) -> Transcript:
    """Divide each piece that is a whole sentence into words. "New York" among single words stays one piece."""
    phrases = {piece for piece in transcript.pieces if _is_phrase(piece) and piece.is_text}
    if not phrases:
        return transcript
    holds_sentences = 2 * len(phrases) > sum(piece.is_text for piece in transcript.pieces)
    passages, estimated = [], 0
    for passage in transcript.passages:
        passages.append(divided := Passage())
        for piece in passage:
            if piece.is_text and (holds_sentences or (piece in phrases and _is_sentence(piece))):
                words = from_cues([[piece[:3]]]).pieces
                divided += [word._replace(spaced=piece.spaced) for word in words[:1]] + words[1:]
                estimated += len(words)
            else:
                divided.append(piece)
    if passages == transcript.passages:
        return transcript
    corrections = transcript.corrections | {"sentences"}
    return replace(transcript, passages=passages, estimated=transcript.estimated + estimated, corrections=corrections)


def _is_phrase(piece: Piece) -> bool:
    if " " not in piece.text and piece.text.isascii():
        return False
    return _count_words(piece.text) > 1 or _is_sentence(piece)


def _is_sentence(piece: Piece) -> bool:
    characters = sum(bool(UNSPACED_LETTER.search(unit)) for _, unit in _units(0, piece.text))
    return _count_words(piece.text) > 2 or any(
        characters >= least and piece.offset - piece.onset >= seconds for least, seconds in SENTENCE_SIZES
    )


def _count_words(text: str) -> int:
    return sum(any(map(str.isalnum, token)) for token in text.split())


def _units(at: int, token: str) -> list[tuple[int, str]]:
    """Divide a token in a script without spaces into characters, each with its position. The token starts `at`."""
    if not UNSPACED_LETTER.search(token):
        return [(at, token)]
    return [(at + match.start(), match[0]) for match in UNIT.finditer(token)]


def _is_spaced(text: str, at: int) -> bool | None:
    before = text[:at].rstrip()
    return None if not before or "\n" in text[len(before) : at] else len(before) < at
