"""Finding one recording that is listed as two runs: by the same path, by a link, or as a copy."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from pathlib import Path

import numpy as np

from boldcast.errors import Problems
from boldcast.study.arrays import sample_of
from boldcast.study.bold import PreparedBold
from boldcast.study.bold_files import Header, raw_blocks
from boldcast.study.clock import BoldSource, Run, Study, ticks

SAMPLE_BYTES = 2**14


def copied_files(study: Study, headers: Mapping[BoldSource, Header], durations: Mapping[str, float]) -> list[str]:
    """The mistakes that a sample of each file shows. Only files whose samples agree are read further."""
    problems = Problems()
    runs = {run: run.bold for run in study.runs if run.bold and run.bold in headers}
    for alike in _groups((run, (headers[bold].rows, headers[bold].columns)) for run, bold in runs.items()):
        with problems.collect():
            for suspects in _groups((run, _sample(runs[run])) for run in alike):
                if _varies(runs[suspects[0]]):  # a constant placeholder is left out of the job anyway
                    clashes = (pair for pair in combinations(suspects, 2) if _clash(*pair, study, durations))
                    found = next((pair for pair in clashes if _start_alike(*map(runs.__getitem__, pair))), None)
                    problems += [_message(*found)] if found else []
    return problems


def copied_values(
    study: Study, prepared: Mapping[BoldSource, PreparedBold], durations: Mapping[str, float]
) -> list[str]:
    """Those that show once the BOLD is prepared, as for a copy in another format."""
    signed = [(run, prepared[run.bold].signature) for run in study.runs if run.bold in prepared and run.bold]
    return [
        _message(*found)
        for alike in _groups(each for each in signed if each[1])
        if (found := next((pair for pair in combinations(alike, 2) if _clash(*pair, study, durations)), None))
    ]


def _groups(keyed: Iterable[tuple[Run, Hashable]]) -> list[list[Run]]:
    """The runs that share their key with another."""
    groups: dict[Hashable, list[Run]] = {}
    for run, key in keyed:
        groups.setdefault(key, []).append(run)
    return [group for group in groups.values() if len(group) > 1]


def _sample(source: BoldSource) -> Hashable:
    if not source.is_image and (row := sample_of(source.paths[0], source.key)) is not None:
        # Censored or padded rows are alike in any two runs, so they only stand for their own array.
        is_blank = not np.nan_to_num(row).any()
        return (source.paths[0].resolve(), source.key) if is_blank else hashlib.sha256(row.tobytes()).digest()
    return source.key, frozenset(map(_middle, source.paths))


def _middle(path: Path) -> tuple[int, bytes]:
    """The file's size, and a hash of three pieces. Not of its start, where gzip writes a name and a time."""
    size, digest = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for quarter in (1, 2, 3):
            file.seek(size * quarter // 4)
            digest.update(file.read(SAMPLE_BYTES))
    return size, digest.digest()


def _varies(source: BoldSource) -> bool:
    block = next(raw_blocks(source))
    return bool((np.fmax.reduce(block) > np.fmin.reduce(block)).any())


def _start_alike(first: BoldSource, second: BoldSource) -> bool:
    """A block is a whole array, or some tens of an image's volumes."""
    return np.array_equal(next(raw_blocks(first)), next(raw_blocks(second)), equal_nan=True)


def _clash(first: Run, second: Run, study: Study, durations: Mapping[str, float]) -> bool:
    """One subject's long scan may be listed as several runs, if each uses rows of its own."""
    if first.subject != second.subject or first.tr != second.tr:
        return True
    spans = [_spans(run, study, durations) for run in (first, second)]
    return any(
        start < other_end and other_start < end for start, end in spans[0] for other_start, other_end in spans[1]
    )


def _spans(run: Run, study: Study, durations: Mapping[str, float]) -> list[np.ndarray]:
    """When each stimulus starts and ends, counted from the file's first row."""
    known = [at for at in run.placements if at.stimulus in durations]
    shown = [at for at in known if not study.stimuli[at.stimulus].is_recording] or known
    return [
        ticks(at.onset - run.start + np.array([0, min(at.duration or np.inf, durations[at.stimulus])])) for at in shown
    ]


def _message(first: Run, second: Run) -> str:
    files = f"both name {first.bold}" if str(first.bold) == str(second.bold) else f"{second.bold} repeats {first.bold}"
    stimuli = [", ".join(at.stimulus for at in run.placements[:3]) for run in (first, second)]
    harm = (
        f"it cannot be the response to both {stimuli[0]} and {stimuli[1]}"
        if stimuli[0] != stimuli[1]
        else "it would be counted twice, and could be both trained and tested on"
    )
    return f"{first} and {second} have the same BOLD ({files}); {harm}; give each run its own file, or delete one run"
