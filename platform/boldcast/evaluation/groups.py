"""The groups of stimuli that must stay on one side of a split."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from boldcast.study.clock import Study


class Membership(NamedTuple):
    """The content and the groups that one stimulus belongs to."""

    content: str  # the first name that the stimulus's content has
    given_group: str  # as the study states it
    group: str  # once those that cannot be parted are joined


def memberships(study: Study, durations: Mapping[str, float], copies: Sequence[Sequence[str]]) -> dict[str, Membership]:
    """Return each stimulus's membership by name. `copies` lists the names of each content that has several."""
    given = {name: stimulus.group for name, stimulus in study.stimuli.items()}
    # A text that is read again at another pace stays in the group, but its moments are its own.
    contents = _joined(given, [names for names in copies if np.ptp([durations[name] for name in names]) < 1])
    inseparable = [[given[name] for name in names] for names in (*copies, *_simultaneous(study, durations))]
    groups = _joined(given.values(), inseparable)
    return {name: Membership(contents[name], group, groups[group]) for name, group in given.items()}


def _joined(names: Iterable[str], links: Sequence[Sequence[str]]) -> dict[str, str]:
    """Map each name to the first of all the names that it is linked to."""
    if not links:
        return {name: name for name in names}
    from scipy.cluster.hierarchy import DisjointSet  # a tenth of a second, which most studies are spared

    sets = DisjointSet(names)
    for first, *others in links:
        for other in others:
            sets.merge(first, other)
    return {name: first for linked in sets.subsets() for first in [min(linked)] for name in linked}


def _simultaneous(study: Study, durations: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of stimuli that a run presents together for over half of the shorter one."""
    for run in study.runs:
        playing: list[tuple[str, float, float]] = []
        for at in sorted(study.presented(run), key=lambda at: at.onset):
            length = at.duration or durations[at.stimulus]
            playing = [each for each in playing if each[1] > at.onset]
            for other, end, other_length in playing:
                if min(end - at.onset, length) > min(length, other_length) / 2:
                    yield at.stimulus, other
            playing.append((at.stimulus, at.onset + length, length))
