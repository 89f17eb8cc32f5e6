"""How long tracks and stimuli are, remembered from one command to the next."""

from functools import cache
from pathlib import Path
from typing import Any, get_args

import av

from boldcast import storage
from boldcast.features.word_facts import word_facts
from boldcast.media.probe import MediaKind, Span, main_stream, open_media, probe
from boldcast.study.clock import Stimulus

VERSION = 2


def media_spans(path: Path) -> dict[str, Span]:
    spans = storage.remembered_of(path, ("media", VERSION), lambda: probe(path), lambda: _stated_spans(path))
    return {kind: Span(*span) for kind, span in spans.items()}


def media_corrections(path: Path, kind: MediaKind) -> tuple[str, ...]:
    """The ways in which a file's picture or sound is not decoded plainly, for the key of whatever is made from it."""
    return ()


@cache
def _stated_spans(path: Path) -> dict[Any, Span] | None:
    """By the header alone, for the containers whose header tells."""
    with open_media(path, probesize="32") as media:  # the least, so that no packet is decoded
        if not any(name in media.format.name for name in ("matroska", "mp4", "avi", "wav")):
            return None
        kinds = [kind for kind in get_args(MediaKind) if main_stream(media, kind)]
        return dict.fromkeys(kinds, Span(0.0, media.duration / av.time_base)) if media.duration else None


def track_end(track: str, path: Path) -> float:
    if track.startswith("words"):
        return word_facts(path).end
    if track.startswith("signal"):  # its rate is a feature's option, so the feature measures it
        return 0.0
    return max((span.end for span in media_spans(path).values()), default=0.0)


def duration(stimulus: Stimulus) -> float:
    return max((track_end(track, path) for track, path in stimulus.tracks.items()), default=0.0)
