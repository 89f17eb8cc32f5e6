"""What every reader of a study shares: choosing among its runs, and checking that their files are there."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from boldcast.errors import InputError, Problems, some, suggest
from boldcast.options import Names, Options
from boldcast.store.files import is_dangling, require_file
from boldcast.store.home import Store
from boldcast.study.clock import AUTO, TRANSCRIBER, Run, Stimulus, Study
from boldcast.study.names import matching

MOST_PATHS_SHOWN = 20  # past this, the command to download them names their folders


@dataclass(frozen=True)
class Wanted:
    """What of a study a job reads."""

    bold: bool = True
    tracks: frozenset[str] = frozenset()  # as `audio` or `audio.partner`
    challenge_runs: bool = False  # a challenge's test runs, which have no BOLD


class Format(Options):
    format: str
    root: Path = Path()
    subjects: Names = Field(default_factory=list)  # names or patterns; all by default
    stimuli: Names = Field(default_factory=list)
    exclude: Names = Field(default_factory=list)  # stimuli
    words: Literal["auto"] | None = None  # transcribe each stimulus that has sound and no transcript
    transcriber: str = TRANSCRIBER
    language: str | None = None  # of the speech; by default it is recognised

    def find(self, problems: Problems, wanted: Wanted, store: Store) -> Study:
        """Whatever of the study can be read; the rest is added to `problems`."""
        raise NotImplementedError

    def located(self, folder: Path) -> Self:
        return self.model_copy(update={"root": (folder / self.root.expanduser()).resolve()})

    def read(self, problems: Problems, wanted: Wanted, store: Store) -> Study:
        if not self.root.is_dir():
            raise InputError(f"study.root: {self.root} is not a folder; point it at the study's own folder")
        study = self._chosen(self.find(problems, wanted, store), problems)
        if wanted.bold and not problems and not any(run.bold for run in study.runs):
            why = "; ".join(study.notes[:3]) or "check the folder"
            problems.append(f"study.root: {self.root} has no run with BOLD in the {self.format} format; {why}")
        stimuli = {name: self._usable(stimulus, wanted) for name, stimulus in study.stimuli.items()}
        files = [path for stimulus in stimuli.values() for path in stimulus.tracks.values() if path != AUTO]
        files += [path for run in study.runs if run.bold and wanted.bold for path in run.bold.files]
        self.require(files, problems)
        return replace(study, stimuli=stimuli)

    def has_subject(self, subject: str) -> bool:
        return not self.subjects or bool(matching([subject, f"sub-{subject}"], self.subjects))

    def has_stimulus(self, *names: str) -> bool:
        return (not self.stimuli or bool(matching(names, self.stimuli))) and not matching(names, self.exclude)

    def require(self, files: Iterable[Path], problems: Problems) -> None:
        """Files that DataLad has not fetched make one problem, with the command that fetches them."""
        unfetched = []
        for path in dict.fromkeys(files):
            if is_dangling(path):
                unfetched.append(path)
            elif self.format != "table":  # whose reader names the line as well
                with problems.collect():
                    require_file(path)
        if unfetched:
            shown = (
                unfetched if len(unfetched) <= MOST_PATHS_SHOWN else dict.fromkeys(path.parent for path in unfetched)
            )
            paths = [str(path.relative_to(self.root) if path.is_relative_to(self.root) else path) for path in shown]
            problems.append(
                f"{len(unfetched)} files are not downloaded, such as {unfetched[0].name}; leave them out with "
                f"study.subjects or study.stimuli, or run: {shlex.join(['cd', str(self.root)])} && "
                + shlex.join(["datalad", "get", *paths])
            )

    def _usable(self, stimulus: Stimulus, wanted: Wanted) -> Stimulus:
        """Without the tracks that are neither downloaded nor needed, and with a transcript to come if that is asked."""
        tracks, needed = dict(stimulus.tracks), set(wanted.tracks)
        for track in [track for track in needed if track.startswith("words")]:
            name = track.partition(".")[2]
            if self.words and stimulus.track("audio", name):
                tracks.setdefault(track, AUTO)
            if tracks.get(track) == AUTO:
                needed.add(track.replace("words", "audio", 1))
        needed |= {track.replace("audio", "video", 1) for track in needed if track not in tracks}
        kept = {
            track: path for track, path in tracks.items() if track in needed or not (path == AUTO or is_dangling(path))
        }
        return replace(stimulus, tracks=kept)

    def _chosen(self, study: Study, problems: Problems) -> Study:
        if not (self.subjects or self.stimuli or self.exclude):
            return study
        subjects = {name for run in study.runs for name in (run.subject, f"sub-{run.subject}")}
        names = {name for stimulus in study.stimuli.values() for name in (stimulus.name, stimulus.group)}
        for key, known in (("subjects", subjects), ("stimuli", names)):
            if known and (unknown := [pattern for pattern in getattr(self, key) if not matching(known, [pattern])]):
                problems.append(f"study.{key}: nothing matches {some(unknown)}; {suggest(unknown[0], sorted(known))}")
        shown = {
            name for name, each in study.stimuli.items() if each.is_recording or self.has_stimulus(name, each.group)
        }
        runs: list[Run] = []
        for run in (run for run in study.runs if self.has_subject(run.subject)):
            kept = replace(run, placements=tuple(at for at in run.placements if at.stimulus in shown))
            if kept == run or study.presented(kept):
                runs.append(kept)
        before, after = ({at.stimulus for run in each for at in run.placements} for each in (study.runs, runs))
        stimuli = {name: each for name, each in study.stimuli.items() if name in shown - (before - after)}
        return replace(study, stimuli=stimuli, runs=tuple(runs))


def is_listed(path: Path) -> bool:
    """There, though perhaps not downloaded."""
    return path.is_symlink() or path.exists()


def listing(folder: Path, pattern: str) -> list[Path]:
    """With the files that are not downloaded, and without the hidden ones that macOS adds."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
