"""Telling whether two jobs are about the same study, by its data and not by its name."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from boldcast.errors import InputError, Problems
from boldcast.job.inputs import Inputs
from boldcast.store.buckets.path import as_path
from boldcast.store.facts import Facts
from boldcast.store.keys import SMALL_FILE_BYTES, fingerprint, key_of, sampled_bytes
from boldcast.store.waiting import map_at_once
from boldcast.study.clock import Study
from boldcast.study.formats.format import Wanted
from boldcast.study.formats.kinds import parse_format

MOST_LOOKED_UP = 64
MOST_STIMULUS_FILES = 256


@dataclass(frozen=True)
class StudyRecord:
    """The fingerprint of a study, which is kept with results or a model so that it can be recognised."""

    root: str
    home: str | None  # of the job that made the record
    bold: list[str]  # a sketch of each file
    stimuli: list[str]
    paths: list[str] = field(default_factory=list)  # of the BOLD files within the root


@dataclass(frozen=True)
class StudyOutline:
    """What results and versions without a record say of their study. Any part may be unknown."""

    options: Mapping[str, Any]  # the job's `study` section
    recipe: Mapping[str, Any]  # and its `bold` section
    stimuli: frozenset[str]  # names
    targets: int | None


class StudyIdentity:
    """Tells whether stored results or models belong to the current job's study."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.root, self.facts = inputs, inputs.study.root, inputs.store.facts
        self._opened: dict[str, StudyRecord | None] = {}

    @cached_property
    def record(self) -> StudyRecord:
        """The fingerprint of the current study."""
        sources = [entry.source for entry in self.inputs.catalogue.entries()]
        return _record_of(self.inputs.study, self.inputs.store.sign().name, sources, self.facts)

    def brief_record(self, subject: str | None, most: int) -> StudyRecord:
        """Return a record of up to `most` BOLD files, the subject's first, without paths, which name participants."""
        own = _sketches(_bold_files(self.inputs.study, subject), self.facts) if subject else []
        bold = list(dict.fromkeys([*own[: most // 2], *self.record.bold]))
        return StudyRecord(self.record.root, self.record.home, bold[:most], self.record.stimuli[: most // 2])

    def is_same(self, other: StudyRecord) -> bool:
        """Return whether a record is of this study. One shared BOLD file is enough, but a shared film is not."""
        own = self.record
        if set(own.bold) & set(other.bold):
            return True
        shares_stimuli = bool(set(own.stimuli) & set(other.stimuli))
        # On another machine or in a container, the same path may hold anything.
        if as_path(other.root).resolve() == self.root and (shares_stimuli or other.home in (None, own.home)):
            return True
        if not (own.bold and other.bold):  # features alone
            return shares_stimuli
        # This job may have chosen other subjects or runs of a study that still holds the earlier ones.
        paths = other.paths[:: 1 + len(other.paths) // MOST_LOOKED_UP]
        return bool(set(_sketches((self.root / path for path in paths), self.facts)) & set(other.bold))

    def fits_outline(self, other: StudyOutline) -> bool:
        """Return whether an outline could be of this study, by its files if they remain, or else by names and sizes."""
        if other.options and as_path(other.options["root"]).resolve() == self.root:
            return True
        if other.options and (record := self._open(other.options)):
            return self.is_same(record)
        if other.stimuli and not other.stimuli & self.inputs.study.stimuli.keys():
            return False
        takes_all_columns = not any(other.recipe.get(key) for key in ("atlas", "masks", "within"))
        widths = {header.columns for source, header in self.inputs.headers.items() if not source.is_image}
        return not (other.targets and takes_all_columns and widths) or other.targets in widths

    def _open(self, options: Mapping[str, Any]) -> StudyRecord | None:
        if (key := key_of(options)) not in self._opened:
            try:
                study = parse_format(dict(options)).read(Problems(), Wanted(), self.inputs.store)
                record = _record_of(study, None, [], self.facts)
                self._opened[key] = record if record.bold else None
            except InputError, OSError:  # moved, or someone else's
                self._opened[key] = None
        return self._opened[key]


def _record_of(study: Study, home: str | None, feature_files: list[Path], facts: Facts) -> StudyRecord:
    bold = _bold_files(study, None)
    tracks = [path for stimulus in study.stimuli.values() for path in stimulus.tracks.values()]
    paths = [str(path.relative_to(study.root)) for path in bold if path.is_relative_to(study.root)]
    stimuli = sorted({*tracks, *feature_files}, key=lambda path: (key_of(path.name), path))
    sketches = _sketches(bold, facts), _sketches(stimuli[:MOST_STIMULUS_FILES], facts)
    return StudyRecord(str(study.root), home, *sketches, paths)


def _bold_files(study: Study, subject: str | None) -> list[Path]:
    runs = [run for run in study.runs if subject in (None, run.subject)]
    return sorted({path for run in runs if run.bold for path in run.bold.paths})


def _sketches(paths: Iterable[Path], facts: Facts) -> list[str]:
    """Return the files' hashes, sorted so that two studies that share most files share most of the first few."""
    return sorted(set(filter(None, map_at_once(lambda path: _sketch(path, facts), set(paths)))))


def _sketch(path: Path, facts: Facts) -> str | None:
    try:
        if path.stat().st_size <= SMALL_FILE_BYTES:
            return _hash_of_blocks(path)
        return facts.recall(key_of("sketch", fingerprint(path)), lambda: _hash_of_blocks(path))
    except InputError, OSError:  # a job need not be able to read every file of its study
        return None


def _hash_of_blocks(path: Path) -> str | None:
    """Hash the file's size and blocks from all over it. Return None for a file that could be any study's."""
    size, sample = path.stat().st_size, sampled_bytes(path)
    if not sample or len(zlib.compress(sample, 1)) < len(sample) / 10:  # as the zeros that stand in for a lost run
        return None
    return hashlib.sha256(b"%d %b" % (size, sample)).hexdigest()[:16]
