"""What a BIDS run presented: the files and words of its events."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from boldcast.errors import InputError, suggest
from boldcast.options import Options
from boldcast.store.files import is_dangling
from boldcast.store.home import Store
from boldcast.study.clock import Placement, Stimulus
from boldcast.study.formats.bids_files import Tree
from boldcast.study.formats.format import listing
from boldcast.study.tables import BLANK, Table, read_table
from boldcast.study.transcripts.order import listing_order
from boldcast.study.transcripts.transcript import Interval, as_table, is_unspelled, is_word
from boldcast.study.transcripts.word_tables import WORD, are_cues, timed_rows

SOUNDS = (".wav", ".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff")
FILMS = (".mp4", ".mkv", ".avi", ".mov", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".ogv")
TRANSCRIPTS = (".textgrid", ".tsv", ".csv", ".srt", ".vtt")  # a .json beside a stimulus is its sidecar


class EventOptions(Options):
    """The options that say how a BIDS dataset's events name its stimuli and words."""

    word_column: str | None = Field(
        None, description="This column of the events holds the words. By default it is `word` or `text`."
    )
    word_rows: dict[str, str] = Field(
        default_factory=dict, description="An event is a word only if it has these values in these columns."
    )
    onset: float | None = Field(
        None, description="In a run whose events name no file, the task's file in `stimuli/` starts at this second."
    )
    transcripts: Path = Field(
        Path("stimuli"), description="This folder, relative to the root, has a transcript named like each stimulus."
    )


class EventReader:
    """Reads each run's events into placements, and gathers the dataset's stimuli, notes and unfetched files."""

    def __init__(self, options: EventOptions, raw: Tree, store: Store) -> None:
        self.options, self.raw, self.store = options, raw, store
        self.stimuli: dict[str, Stimulus] = {}
        self.notes: list[str] = []
        self.unfetched: list[Path] = []
        self._names: dict[object, str] = {}
        found = listing(raw.root / options.transcripts, "**/*.*")
        self._transcripts = {
            path.stem: path for suffix in reversed(TRANSCRIPTS) for path in found if path.suffix.lower() == suffix
        }

    def events(self, entities: dict[str, str]) -> Table | None:
        """Read the events table that a run inherits. Return None if it has none, or that is not downloaded."""
        paths = self.raw.inherited(entities, "events", "tsv")
        if paths and is_dangling(paths[-1]):
            self.unfetched.append(paths.pop())
            return None
        return read_table(paths[-1], ["onset"]) if paths else None

    def placements(self, entities: dict[str, str], label: str) -> list[Placement]:
        """Return what a run presented, and add any new stimuli to `stimuli`. `label` names the run in notes."""
        table, task = self.events(entities), entities.get("task", "")
        words = self._words(table) if table else []
        column = "text" if table and are_cues(self._word_column(table), words) else "word"
        placed = self._files(table) if table else []
        if not placed and self.options.onset is not None:
            media = [
                path for path in listing(self.raw.root / "stimuli", "*.*") if path.stem == task and _track_kind(path)
            ]
            if media or task in self._transcripts:
                placed = [Placement(self._add_file(media[0] if media else self._transcripts[task]), self.options.onset)]
        if not placed and words:
            return [self._add_words(task, words, column)]
        if not placed:
            self.notes.append(
                f"{label} presents nothing: its events have no stim_file or words, and study.onset names none"
            )
        for at, following in zip(placed, [*(at.onset for at in placed[1:]), np.inf], strict=False):
            own = [
                (start - at.onset, end - at.onset, word) for start, end, word in words if at.onset <= start < following
            ]
            if own and "words" not in (tracks := self.stimuli[at.stimulus].tracks):
                tracks["words"] = self.store.derived(as_table(own, column), ".tsv")
        return placed

    def _files(self, table: Table) -> list[Placement]:
        placed: list[Placement] = []
        files, conditions = table.names("stim_file"), table.optional_names("trial_type")
        columns = files, table.numbers("onset"), table.numbers("duration"), conditions
        for line, word, name, onset, duration, kind in zip(table.lines, self._spoken(table), *columns, strict=True):
            path = self.raw.root / "stimuli" / name.replace("\\", "/")
            if name.lower() in BLANK or (word and any(at.stimulus == self._names.get(path) for at in placed)):
                continue
            if not _track_kind(path):
                self.notes.append(f"stimuli that are {path.suffix} files are left out: only films and sounds are read")
            elif np.isnan(onset):
                raise InputError(f"{table.path}, line {line}: {name} has no onset; give it in seconds")
            elif word:
                raise InputError(
                    f"{table.path}, line {line}: {name} is on a word's row, so its own onset is unknown; give it a row"
                )
            else:
                placed.append(
                    Placement(self._add_file(path), float(onset), kind, float(duration) if duration > 0 else None)
                )
        return sorted(placed, key=lambda at: at.onset)

    def _word_column(self, table: Table) -> str:
        return (self.options.word_column or next((name for name in WORD if name in table), "word")).lower()

    def _spoken(self, table: Table) -> list[str]:
        """Return each row's word, or a blank for a row that is not a word."""
        named = [name.lower() for name in (self.options.word_column, *self.options.word_rows) if name]
        for name in named:
            if name not in table:
                raise InputError(f"{table.path} has no column {name}; {suggest(name, table.header)}")
        marks = [
            [cell == value for cell in table.names(name.lower())] for name, value in self.options.word_rows.items()
        ]
        return [
            word if all(marked) and (is_word(word) or is_unspelled(word)) else ""
            for word, *marked in zip(table.text(self._word_column(table)), *marks, strict=True)
        ]

    def _words(self, table: Table) -> list[Interval]:
        if not any(spoken := self._spoken(table)):
            return []
        rows = [[word, *row] for word, row in zip(spoken, table.rows, strict=True)]
        timed = timed_rows(replace(table, header=["spoken", *table.header], rows=rows), "spoken")
        words = [interval for interval in timed if interval[2]]
        return [words[index] for index in listing_order([word[:2] for word in words])]

    def _name(self, identity: object, wanted: str) -> str:
        """Return a stimulus's name, which is `wanted` with a number added if another stimulus has that name."""
        if identity not in self._names:
            taken = set(self._names.values())
            names = [wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2))]
            self._names[identity] = next(name for name in names if name not in taken)
        return self._names[identity]

    def _add_file(self, path: Path) -> str:
        tracks = {_track_kind(path): path, "words": self._transcripts.get(path.stem)}
        name = self._name(path, path.stem)
        self.stimuli.setdefault(
            name, Stimulus(name, name, {track: file for track, file in tracks.items() if track and file})
        )
        return name

    def _add_words(self, task: str, words: list[Interval], column: str) -> Placement:
        """Add a stimulus that is only words, and place it at the first. Runs with the same text share a group."""
        onset = min(start for start, _, _ in words)
        text = as_table([(round(start - onset, 3), round(end - onset, 3), word) for start, end, word in words], column)
        group = self._name(tuple(word for _, _, word in words), task)
        name = self._names.setdefault(text, group) if group not in self.stimuli else self._name(text, group)
        self.stimuli.setdefault(name, Stimulus(name, group, {"words": self.store.derived(text, ".tsv")}))
        return Placement(name, onset)


def _track_kind(path: Path) -> str:
    return "audio" if path.suffix.lower() in SOUNDS else "video" if path.suffix.lower() in FILMS else ""
