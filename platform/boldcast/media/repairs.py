"""What it takes to decode a file as it was seen or heard, beyond reading its frames in order."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

from boldcast.media.polarity import Inversion
from boldcast.media.timeline import Timeline


class Repairs(NamedTuple):
    """The repairs of a file's picture or of its sound. All are empty for an ordinary file."""

    timeline: Timeline = Timeline()
    inversions: tuple[Inversion, ...] = ()
    display: tuple[str, ...] = ()  # what is done to its frames besides scaling and quarter turns

    @staticmethod
    def from_json(saved: Sequence[Any]) -> Repairs:
        """Rebuild the repairs from the nested lists that JSON makes of them."""
        timeline, inversions, display = saved
        return Repairs(Timeline.from_json(timeline), tuple(starmap(Inversion, inversions)), tuple(display))

    @property
    def names(self) -> tuple[str, ...]:
        """The repairs' names, for keys. Rename one whose result changes, and the files that need it are done again."""
        needed = {"timestamps": self.timeline.shifts, "polarity": self.inversions}
        return (*(name for name, found in needed.items() if found), *self.display)
