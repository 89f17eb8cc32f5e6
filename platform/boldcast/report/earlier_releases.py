"""Recovering records from the folders of releases up to 0.4.0, which kept only text. Nothing else reads such text."""

import html
import re

from boldcast.job.changes import Change
from boldcast.job.notes import Note


def change_of(label: str) -> Change:
    """Return the change that a variation's label describes."""
    setting = label.removesuffix(", ensemble")
    key, is_varied, value = setting.partition("=")
    return Change(key, value, setting != label) if is_varied else Change(joins_seeds=label == "ensemble")


def note_of(text: str) -> Note:
    """Return the note that has this text. Only a failure can be told from the other kinds."""
    return Note("failure" if text.startswith("failed:") else "study", text)


def provenance_of(page: str) -> tuple[list[str], dict[str, int]]:
    """Return the notes and the registered versions on a page of 0.1.0, which kept them nowhere else."""
    versions = re.findall(r"<li><code>([^<]*)/(\d+)</code></li>", page)
    notes = [html.unescape(note) for note in re.findall(r"<li>([^<]*)</li>", page)]
    return notes, {html.unescape(name): int(version) for name, version in versions}
