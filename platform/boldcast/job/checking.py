"""A job's plan and needs from headers alone, quickly enough for a login node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from boldcast.errors import InputError
from boldcast.features.entries import Entry
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs, Opened, survey_inputs
from boldcast.job.notes import Note
from boldcast.job.plan import make_plan
from boldcast.job.subjects import expected_bold, gather_subjects
from boldcast.store.facts import Facts
from boldcast.store.keys import SMALL_FILE_BYTES
from boldcast.study.bold import find_prepared
from boldcast.study.clock import Study

RAY_BYTES = 3e9  # the driver, Ray's daemons and one worker's libraries
BLOCK_BYTES = 1e9
VERSION_BYTES = 16e3  # a registered version's small files, and its rows in the database


def rehearse(opened: Opened) -> tuple[Inputs, list[Fit]]:
    """Return the inputs and the plan without doing any work. In a large study, unprepared BOLD counts as usable."""
    inputs = survey_inputs(opened)
    if inputs.catalogue.corrupt:
        raise InputError(*inputs.catalogue.corrupt)
    recipe, files = inputs.job.bold, {path for source in inputs.headers for path in source.paths}
    if sum(path.stat().st_size for path in files) <= SMALL_FILE_BYTES:
        inputs.take_bold()
    else:
        found = {source: bold for source in inputs.headers if (bold := find_prepared(source, recipe, inputs.store))}
        expected = expected_bold(inputs.study, recipe, inputs.headers, found, inputs.store)
        inputs.subjects = gather_subjects(inputs.study, expected, inputs.notes)
    if inputs.transcriptions:
        inputs.notes.append(Note("study", f"{len(inputs.transcriptions)} stimuli will be transcribed"))
    return inputs, make_plan(inputs)


def missing_runs(study: Study) -> dict[str, list[str]]:
    """Return, for each subject, the stimuli that it lacks and at least half of the subjects have."""
    seen: dict[str, set[str]] = {}
    for run in study.runs:
        if run.bold:
            known = [at.stimulus for at in run.placements if at.stimulus in study.stimuli]
            seen.setdefault(run.subject, set()).update(name for name in known if not study.stimuli[name].is_recording)
    counts = Counter(name for names in seen.values() for name in names)
    shared = max(counts.values(), default=0) > 1
    usual = {name for name, count in counts.items() if shared and 2 * count >= len(seen)}
    return {subject: sorted(usual - names) for subject, names in seen.items()}


@dataclass(frozen=True)
class Footprint:
    """About how many bytes of disk and memory a job needs."""

    disk: float  # still to be written
    memory: float  # of the largest fit, with Ray

    @staticmethod
    def of(inputs: Inputs, fits: Sequence[Fit]) -> Footprint:
        """Estimate the footprint of a plan."""
        widths = {
            id(entries): _width(next(iter(entries.values())), inputs.store.facts) if entries else 0
            for entries in inputs.catalogue.features.values()
        }
        features = sum(
            len(entry.steps) * widths[id(entries)]
            for entries in inputs.catalogue.features.values()
            for entry in entries.values()
            if not entry.is_complete
        )
        bold = sum(
            len(bold.usable_rows) * len(bold.targets)
            for subject in inputs.subjects.values()
            for bold in subject.bold.values()
            if not bold.path.exists()
        )
        kept = registered = held = 0.0
        for fit in fits:
            own, cohort = {name: widths[id(found)] for name, found in fit.entries.items()}, fit.cohort
            cost = fit.cost(own)
            kept += cost.weights * fit.keeps_weights
            held = max(held, cost.values + 2 * sum(own.values()) * cohort.size.hours * 3600 / cohort.spacing)
            if fit.is_registered:
                versions = 1 if cohort.holds_out_subjects else len(cohort.subjects)
                registered += versions * (4 * fit.cost(own, subjects=1).weights + VERSION_BYTES)
        # Features are in the store and in the results.
        return Footprint(4 * (2 * features + bold + kept) + registered, RAY_BYTES + BLOCK_BYTES + 4 * held)


def _width(entry: Entry, facts: Facts) -> int:
    return entry.width or 0 if entry.is_complete else entry.extractor.expected_width(entry.source, facts)
