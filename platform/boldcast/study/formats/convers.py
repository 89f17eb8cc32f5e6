"""Conversations with a human and a robot (OpenNeuro ds001740): BIDS, with its recordings under sourcedata."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, Problems, some
from boldcast.store.home import Store
from boldcast.study.clock import Placement, Stimulus
from boldcast.study.formats.bids import BidsFormat
from boldcast.study.formats.bids_events import EventOptions, EventReader
from boldcast.study.formats.bids_files import Tree
from boldcast.study.formats.format import listing

PARTNERS = {"CONV1": "human", "CONV2": "robot"}
TRACKS = {"avi": "video", "wav": "audio"}


class ConversFormat(BidsFormat):
    """Reads ds001740 as BIDS, with each recorded conversation as a stimulus."""

    def event_reader(self, raw: Tree, store: Store) -> EventReader:
        return ConversationReader(self, raw, store, self.has_stimulus)


class ConversationReader(EventReader):
    """Finds the recording of each conversation in a run's events."""

    def __init__(self, options: EventOptions, raw: Tree, store: Store, is_wanted: Callable[[str], bool]) -> None:
        super().__init__(options, raw, store)
        self.is_wanted = is_wanted

    def placements(self, entities: dict[str, str], label: str) -> list[Placement]:
        """Place recording k at the onset of the run's kth conversation."""
        if not (table := self.events(entities)):
            self.notes.append(f"{label} presents nothing: it has no events")
            return []
        events = zip(table.numbers("onset").tolist(), table.text("trial_type"), strict=True)
        talks = sorted((onset, kind) for onset, kind in events if kind in PARTNERS)
        if np.isnan([onset for onset, _ in talks]).any():
            raise InputError(f"{table.path}: a conversation has no onset; give it in seconds")
        subject, run = entities["sub"], entities.get("run", "1")
        files, placed, problems = listing(self.raw.root / "sourcedata" / f"sub-{subject}", "convers-*"), [], Problems()
        for number, (onset, kind) in enumerate(talks, 1):
            name, tracks = f"sub-{subject}_run-{run}_talk-{number}", dict[str, Path]()
            if not self.is_wanted(name):
                continue
            for suffix, track in TRACKS.items():
                pattern = rf"convers-TestBlocks{re.escape(run)}_{kind}_0*{number}(_[\d_-]+)?\.{suffix}"
                takes = [path for path in files if re.fullmatch(pattern, path.name)]
                if len(takes) > 1:
                    problems.append(
                        f"{some(takes)} are all takes of {name}; move the wrong ones away, or add it to study.exclude"
                    )
                if takes:
                    tracks[track] = takes[0]
            if tracks:
                self.stimuli[name] = Stimulus(name, name, tracks)
                placed.append(Placement(name, onset, PARTNERS[kind]))
            else:
                self.notes.append(f"{name} is left out: sourcedata has no recording of it")
        problems.raise_any()
        return placed
