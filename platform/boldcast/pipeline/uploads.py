"""Sorting the files given for prediction into stimuli and tracks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from boldcast import storage
from boldcast.errors import InputError
from boldcast.features.survey import media_spans
from boldcast.study.tables import read_table

Tracks = dict[str, Path]  # keyed as a column of stimuli.tsv, or by the name of a precomputed feature

TABLES = (".tsv", ".csv", ".txt")
ARRAYS = (".npy", ".parquet", ".h5")


def track_of(path: Path) -> str:
    storage.require_file(path)
    suffix = path.suffix.lower()
    if suffix == ".textgrid":
        return "words"
    if suffix in TABLES:
        try:
            read_table(path, ["word"])
        except InputError:
            return "signal"
        return "words"
    if suffix in ARRAYS:
        return "signal"
    if not (spans := media_spans(path)):
        raise InputError(f"{path} has neither picture nor sound; give media, a TextGrid, or a table of words")
    return "video" if "video" in spans else "audio"


def as_tracks(files: Sequence[str | Path], named: Mapping[str, str | Path]) -> Tracks:
    tracks = {track: Path(path) for track, path in named.items()}
    for path in map(Path, files):
        if (track := track_of(path)) in tracks:
            raise InputError(f"{tracks[track]} and {path} are both the {track} of one stimulus; give one of them")
        tracks[track] = path
    return tracks


def group_inputs(arguments: Sequence[str]) -> dict[str, Tracks]:
    """Stimuli by name, from arguments of the form FILE or TRACK=FILE.

    One file of each track makes a single stimulus. Otherwise, files that share a name belong together.
    """
    files = []
    for argument in arguments:
        track, equals, name = argument.partition("=")
        is_named = bool(equals) and not Path(argument).exists()
        files.append((track, Path(name)) if is_named else (track_of(Path(argument)), Path(argument)))
    tracks = [track for track, _ in files]
    media_stems = {path.stem for track, path in files if track in ("video", "audio")}
    if len(set(tracks)) == len(tracks) and len(media_stems) <= 1:
        return {min(media_stems, default=files[0][1].stem): dict(files)}
    stimuli: dict[str, Tracks] = {}
    for track, path in files:
        found = stimuli.setdefault(path.stem, {})
        if track in found:
            raise InputError(f"{found[track]} and {path} would share an output name; predict them separately")
        found[track] = path
    return stimuli
