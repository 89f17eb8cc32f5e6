"""Finding the stimuli that have the same content under different names."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from boldcast.features import survey
from boldcast.features.catalogue import Catalogue
from boldcast.features.series import SLIVER
from boldcast.media.probe import main_stream, open_media
from boldcast.store.facts import Facts
from boldcast.store.keys import fingerprint, key_of
from boldcast.study.arrays import SUFFIXES, read_series
from boldcast.study.clock import Study
from boldcast.study.words import read_words

VERSION = 1
# Less than this is no sign of a copy: different stimuli share a short phrase, or the code of a condition.
FEWEST_WORDS, FEWEST_VALUES = 5, 16
SAMPLED_VALUES = 2**15


def find_copies(study: Study, catalogue: Catalogue, facts: Facts) -> list[list[str]]:
    """Return lists of the presented stimuli that share a film, a sound, a text or an array.

    What most of them share, such as a fixation cross, counts only between those that differ in nothing else.
    """
    placed = {at.stimulus for run in study.runs for at in run.placements}
    contents, details = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for name, digest, is_telling in _digests(study, catalogue, placed, facts):
        (contents if is_telling and digest else details)[name].add(digest)
    sharers = Counter(digest for digests in contents.values() for digest in digests)
    most = min(len(contents), max(3, len(contents) // 2 + 1))
    holders = defaultdict[frozenset[str], list[str]](list)
    for name, digests in sorted(contents.items()):
        rare = {frozenset([digest]) for digest in digests if sharers[digest] < most}
        for shared in {frozenset(digests | details[name]), *rare}:
            holders[shared].append(name)
    return [list(names) for names in sorted({tuple(names) for names in holders.values() if len(names) > 1})]


def _digests(study: Study, catalogue: Catalogue, names: Set[str], facts: Facts) -> Iterator[tuple[str, str, bool]]:
    """Each stimulus with digests of what its files hold, and whether sharing one of those shows a copy."""
    tracks = [(name, *track) for name in names for track in study.stimuli[name].tracks.items()]
    for name, track, path in tracks:
        if track.startswith("words"):
            yield from [(name, _remembered(_text, path, facts), True), (name, facts.content_key(path), False)]
    media = [(name, path, survey.track_end(track, path, facts)) for name, track, path in tracks if _is_media(track)]
    yield from ((name, f"{seconds} s", False) for name, _, seconds in media)
    for name, path in _of_equal_length(media):
        yield from [(name, facts.content_key(path), True), (name, _remembered(_packets, path, facts), True)]
    for entries in catalogue.features.values():
        for name, entry in entries.items():
            if name in names and entry.extractor.reads in (None, "signal") and entry.source.suffix.lower() in SUFFIXES:
                key = key_of("values", VERSION, fingerprint(entry.source))
                digest, is_telling = facts.recall(key, partial(_values, entry.source))
                yield name, digest, is_telling


def _is_media(track: str) -> bool:
    return track.startswith(("video", "audio"))


def _of_equal_length(media: Iterable[tuple[str, Path, float]]) -> set[tuple[str, Path]]:
    """Return the files that last as long as another. Only these can be copies."""
    pairs = pairwise(sorted(media, key=lambda each: each[2]))
    return {each[:2] for pair in pairs if pair[1][2] - pair[0][2] <= SLIVER for each in pair}


def _remembered(digest: Callable[[Path], str], path: Path, facts: Facts) -> str:
    """Return a file's stored digest, or compute it. It is empty where `check` has no time to read the file."""
    return facts.of_file(path, (digest.__name__, VERSION), lambda: digest(path), str)


def _text(path: Path) -> str:
    words = read_words(path).text
    return key_of([word.casefold() for word in words]) if len(words) >= FEWEST_WORDS else ""


def _packets(path: Path) -> str:
    """Hash the packets of the picture, or else of the sound, whichever container holds them."""
    digest = hashlib.sha256()
    with open_media(path) as media:
        if (stream := main_stream(media, "video") or main_stream(media, "audio")) is None:
            return ""
        for packet in media.demux(stream):
            digest.update(bytes(packet))
    return digest.hexdigest()


def _values(path: Path) -> tuple[str, bool]:
    """Hash an array whatever its format, number type or order of columns, and say if it varies enough to tell."""
    values, names = read_series(path)
    columns = [n for n in np.argsort(names) if names[n].lower() not in ("start", "end")]
    sample = np.nan_to_num(values[:: 1 + values.size // SAMPLED_VALUES][:, columns].astype(np.float32))
    return hashlib.sha256(sample.tobytes()).hexdigest(), len(np.unique(sample)) >= FEWEST_VALUES
