"""How long tracks and stimuli are, and what their decoding must repair, remembered from one command to the next."""

from pathlib import Path
from typing import Any

from boldcast.features.word_facts import word_facts
from boldcast.media.keyframes import picture_repairs
from boldcast.media.probe import Contents, MediaKind, Span, estimate_spans, examine
from boldcast.media.repairs import Repairs
from boldcast.media.sound import sound_repairs
from boldcast.media.timeline import Timeline
from boldcast.store.facts import Facts
from boldcast.store.keys import fingerprint, key_of
from boldcast.study.clock import Stimulus

VERSION = 3


def media_spans(path: Path, facts: Facts) -> dict[str, Span]:
    """Return when the file's video and audio start and end, for each that it has."""
    return {kind: Span(*span) for kind, span in _contents(path, facts)[0].items()}


def media_repairs(path: Path, kind: MediaKind, facts: Facts) -> Repairs:
    """Return what the file's picture or sound needs. An estimate, as for `check`, takes it to need nothing."""

    def find() -> Repairs:
        spans, timeline = _contents(path, facts)
        if kind not in spans:
            return Repairs()
        if kind == "audio":
            return sound_repairs(path, Timeline.from_json(timeline))
        return picture_repairs(path, Timeline.from_json(timeline), Span(*spans[kind]).end)

    key = key_of("repairs", VERSION, kind, fingerprint(path))
    return Repairs.from_json(facts.recall(key, find, Repairs))


def media_corrections(path: Path, kind: MediaKind, facts: Facts) -> tuple[str, ...]:
    """Return the names of the repairs of a file's picture or sound, for the key of whatever is made from it."""
    return media_repairs(path, kind, facts).names


def _contents(path: Path, facts: Facts) -> Any:
    return facts.of_file(path, ("media", VERSION), lambda: examine(path), lambda: _estimated_contents(path))


def _estimated_contents(path: Path) -> Contents | None:
    spans = estimate_spans(path)
    return None if spans is None else Contents(spans, Timeline())


def track_end(track: str, path: Path, facts: Facts) -> float:
    """Return when a track's file ends, in seconds. A signal gives 0."""
    if track.startswith("words"):
        return word_facts(path, facts).end
    if track.startswith("signal"):  # its rate is a feature's option, so the feature measures it
        return 0.0
    return max((span.end for span in media_spans(path, facts).values()), default=0.0)


def duration(stimulus: Stimulus, facts: Facts) -> float:
    """Return when the stimulus's longest track ends, in seconds."""
    return max((track_end(track, path, facts) for track, path in stimulus.tracks.items()), default=0.0)
