"""How long tracks and stimuli are, remembered from one command to the next."""

from pathlib import Path

from boldcast import storage
from boldcast.media.probe import Span, probe
from boldcast.study.clock import Stimulus
from boldcast.study.words import read_words

VERSION = 1


def media_spans(path: Path) -> dict[str, Span]:
    spans = storage.remembered(storage.key_of("media", VERSION, storage.fingerprint(path)), lambda: probe(path))
    return {kind: Span(*span) for kind, span in spans.items()}


def word_times(path: Path) -> tuple[float, float]:
    """When the last word ends, and when the transcript does."""

    def measure() -> tuple[float, float]:
        words = read_words(path)
        return float(words.offsets.max(initial=0)), words.end

    return storage.remembered(storage.key_of("words", VERSION, storage.fingerprint(path)), measure)


def track_end(track: str, path: Path) -> float:
    if track.startswith("words"):
        return word_times(path)[1]
    if track.startswith("signal"):  # its rate is a feature's option, so the feature measures it
        return 0.0
    return max((span.end for span in media_spans(path).values()), default=0.0)


def duration(stimulus: Stimulus) -> float:
    return max((track_end(track, path) for track, path in stimulus.tracks.items()), default=0.0)
