"""Comparing the lengths of BOLD, stimuli and precomputed features. A mismatch is how a wrong file or TR shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from boldcast.errors import Problems, some
from boldcast.features import survey
from boldcast.features.catalogue import Catalogue
from boldcast.features.extractors.precomputed import Precomputed
from boldcast.store.facts import Facts
from boldcast.study.arrays import Outline
from boldcast.study.bold_files import Header
from boldcast.study.clock import BoldSource, Placement, Run, Study

LARGEST_GAP = 3  # rows
USUAL_REST = 30.0  # seconds that a scan may go on after its stimuli, when telling rows from columns


@dataclass
class Lengths:
    """Compares the lengths in a study. It pads or cuts small differences, and adds large ones to `problems`."""

    study: Study
    catalogue: Catalogue
    headers: Mapping[BoldSource, Header]
    facts: Facts
    problems: Problems
    padded: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # larger ones, which the study's clock allows
    arrays: dict[str, list[tuple[Path, Outline, float]]] = field(default_factory=dict)  # by stimulus, with their steps

    def settle(self) -> Study:
        """Return the study with each placement cut to its stimulus or padded to its run."""
        for entries in self.catalogue.features.values():
            for stimulus, entry in entries.items():
                if isinstance(entry.extractor, Precomputed) and (
                    outline := entry.extractor.stepped(entry.source, self.facts)
                ):
                    self.arrays.setdefault(stimulus, []).append((entry.source, outline, entry.steps.length))
        tr = max((run.tr for run in self.study.runs), default=0.0)
        for stimulus in self.arrays:
            self._compare_arrays(stimulus, tr)
        known = self.catalogue.durations.keys()
        runs = [run for run in self.study.runs if known >= {at.stimulus for at in run.placements}]
        transposed = self._transposed(runs)
        settled = {run: self._settled(run) for run in runs if run not in transposed}
        return replace(self.study, runs=tuple(settled.get(run, run) for run in self.study.runs))

    @property
    def notes(self) -> list[str]:
        """The remark on what was padded or cut, if anything was."""
        note = f"lengths differ by {LARGEST_GAP} rows or fewer, and are padded or cut: {some(self.padded, 5)}"
        return [note] if self.padded else []

    def _compare_arrays(self, stimulus: str, tr: float) -> None:
        """Each array against the stimulus's film or sound or, without those, against the longest array."""
        tracks = self.study.stimuli[stimulus].tracks
        media = [
            (survey.track_end(track, path, self.facts), path)
            for track, path in tracks.items()
            if track.startswith(("video", "audio")) and path.exists()
        ]
        seconds, reference = max(
            media or [(outline.rows * step, path) for path, outline, step in self.arrays[stimulus]]
        )
        for path, outline, step in self.arrays[stimulus]:
            expected = round(seconds / step)
            if abs(outline.rows - expected) > round(LARGEST_GAP * max(1, tr / step)):
                self.problems.append(
                    f"{path} has {outline.rows} rows, but {reference} lasts {expected} steps of {step:g} s; "
                    + (_if_transposed(outline, expected) or "correct the file or its step, or pad it with rows of NaN")
                )
            elif outline.rows != expected and (not media or abs(outline.rows - seconds / step) >= 1):
                self.padded.append(f"{path.name} has {outline.rows} rows of {expected}")

    def _rows(self, run: Run) -> int | None:
        return self.headers[run.bold].rows if run.bold in self.headers and run.bold else run.rows

    def _expected_rows(self, run: Run) -> int:
        shown = self.study.presented(run) or run.placements
        end = max(at.onset + min(at.duration or float("inf"), self.catalogue.durations[at.stimulus]) for at in shown)
        return round((end - (run.overhang or 0) - run.start) / run.tr)

    def _transposed(self, runs: list[Run]) -> set[Run]:
        """The runs whose array has about as many columns, and not rows, as the run should have rows."""
        by_subject: dict[str, list[tuple[Run, Header]]] = {}
        for run in runs:
            if run.bold and run.bold in self.headers:
                by_subject.setdefault(run.subject, []).append((run, self.headers[run.bold]))

        def looks_transposed(run: Run, header: Header) -> bool:
            expected = self._expected_rows(run)
            rest = min(USUAL_REST / run.tr, LARGEST_GAP + expected / 4)
            is_stated = any(at.duration for at in run.placements)
            fits = -LARGEST_GAP <= header.columns - expected <= rest
            return header.could_be_transposed and not is_stated and fits and abs(header.rows - expected) > rest

        found = set()
        for own in by_subject.values():
            flagged = {run: header for run, header in own if looks_transposed(run, header)}
            # It is a coincidence if the subject's other runs have as many columns.
            widths = {header.columns for run, header in own if run not in flagged}
            for run, header in flagged.items():
                if header.columns not in widths:
                    found.add(run)
                    self.problems.append(
                        f"{run.bold} has {header.rows} rows and {header.columns} columns, where its stimuli last "
                        f"{self._expected_rows(run)} rows; it looks transposed, so save it as time × targets, or if it "
                        "is right, give the placement's `duration`"
                    )
        return found

    def _settled(self, run: Run) -> Run:
        placements = [self._within_stimulus(at) for at in run.placements]
        shown, rows, expected = self.study.presented(run), self._rows(run), self._expected_rows(run)
        if shown and rows and expected > 0 and rows != expected:
            comparison = f"{run} has {rows} rows, and its stimuli end at row {expected}"
            if not self._ends_together(run, shown):
                self.gaps += [comparison] * (abs(rows - expected) > LARGEST_GAP)
            elif abs(rows - expected) > LARGEST_GAP:
                remedy = (
                    "give the placement's `duration` in runs.tsv" if run.overhang is None else "add it to study.exclude"
                )
                remedy = f"check the files and the TR of {run.tr:g} s, or if they are right, {remedy}"
                for path, outline, step in self.arrays.get(shown[0].stimulus, ()):
                    if advice := _if_transposed(outline, round(rows * run.tr / step)):
                        remedy = f"{path}: {advice}"
                self.problems.append(f"{run} has {rows} rows, but {shown[0].stimulus} lasts {expected}; {remedy}")
            else:
                self.padded.append(f"{run} has {rows} rows for {expected}")
                if rows > expected:
                    lasting = run.start + rows * run.tr - shown[0].onset
                    placements = [replace(at, duration=lasting) if at is shown[0] else at for at in run.placements]
        return replace(run, placements=tuple(placements))

    def _within_stimulus(self, at: Placement) -> Placement:
        return replace(at, duration=None) if (at.duration or 0) >= self.catalogue.durations[at.stimulus] else at

    def _ends_together(self, run: Run, shown: list[Placement]) -> bool:
        """As the dataset says, or as follows where arrays with a row per step are simply set beside the BOLD."""
        if run.overhang is not None or len(shown) > 1 or not run.bold:
            return run.overhang is not None
        (at,) = shown
        return at.stimulus in self.arrays and not (
            at.onset or run.start or at.duration or self.study.stimuli[at.stimulus].tracks
        )


def _if_transposed(outline: Outline, expected_rows: int) -> str | None:
    if abs(outline.columns - expected_rows) <= LARGEST_GAP:
        return f"with {outline.columns} columns it looks transposed, so save it as time × columns"
    return None
