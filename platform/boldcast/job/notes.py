"""The remarks that a job makes about its data, its plan and its results."""

from dataclasses import dataclass
from typing import Literal

NoteKind = Literal["study", "split", "fit", "analysis", "export", "search", "failure"]


@dataclass(frozen=True)
class Note:
    """A remark for the user. Code tells notes apart by their `kind`, and never by their text."""

    kind: NoteKind
    text: str

    def __str__(self) -> str:
        return self.text
