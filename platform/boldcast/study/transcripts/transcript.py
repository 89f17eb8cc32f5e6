"""What every format of timed words is read into."""

import re
from dataclasses import dataclass
from itertools import accumulate

Interval = tuple[float, float, str]  # onset, offset, word

QUOTE = '"'
# What the Penn, Montreal and SPPAS aligners write for pauses, breaths, laughter and noise.
PAUSE_OR_NOISE = re.compile(
    r"|sp|spn|sil|br|lg|ls|ns|sl|cg|ig|sentence_start|sentence_end|n/a|[#+*@]+|\{.*\}|<.*>|\[.*\]", re.I
)
# Sounds, songs and speakers, as subtitles mark them: [squawk], (sighs), ♪, NAR:, [SPEAKER_00]: and a leading dash.
NOT_SPOKEN = re.compile(r"\[[^]]*\]:?|\([^)]*\)|\{[^}]*\}|[♪♫]|^\s*(?:[-–]|>>)?\s*(?:[A-Z][A-Z_\d]+:)?", re.M)


@dataclass(frozen=True)
class Transcript:
    intervals: list[Interval]
    end: float = 0.0  # if the file says how long its stimulus is
    estimated: int = 0  # words whose times were not measured
    dropped: int = 0  # words that an aligner did not find in the sound


def spread(start: float, end: float, words: list[str]) -> list[Interval]:
    """Share a span among its words, by their lengths."""
    letters = list(accumulate((len(word) + 1 for word in words), initial=0))
    times = [round(start + (end - start) * count / max(letters[-1], 1), 6) for count in letters]
    return list(zip(times, times[1:], words, strict=False))


def from_cues(cues: list[Interval]) -> Transcript:
    intervals = [
        interval
        for start, end, text in cues
        for interval in spread(start, end, [word for word in NOT_SPOKEN.sub(" ", text).split() if word not in "-–"])
    ]
    return Transcript(intervals, max((end for _, end, _ in cues), default=0.0), estimated=len(intervals))


def is_word(label: str) -> bool:
    return not PAUSE_OR_NOISE.fullmatch(label.strip())


def as_table(intervals: list[Interval]) -> str:
    """The text of a plain word table."""
    rows = [
        f'"{" ".join(word.split()).replace(QUOTE, 2 * QUOTE)}"\t{onset:.6f}\t{offset:.6f}\n'
        for onset, offset, word in intervals
    ]
    return "word\tonset\toffset\n" + "".join(rows)
