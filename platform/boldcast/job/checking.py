"""A job's plan and needs from headers alone, quickly enough for a login node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from boldcast.errors import InputError
from boldcast.features.pretrained import Pretrained
from boldcast.features.store import Entry
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs, Opened, survey_inputs
from boldcast.job.plan import make_plan
from boldcast.job.subjects import expected_bold, gather_subjects
from boldcast.models.model import of_feature
from boldcast.storage import SMALL_FILE_BYTES
from boldcast.study.arrays import outline_of
from boldcast.study.bold import find_prepared
from boldcast.study.clock import Study

UNKNOWN_WIDTH = 512
RAY_BYTES = 3e9  # the driver, Ray's daemons and one worker's libraries
MATRIX_COPIES = 30  # of columns × columns, over the inner folds of a ridge fit
BLOCK_BYTES = 1e9
VERSION_BYTES = 16e3  # a registered version's small files, and its rows in the database


def rehearse(opened: Opened) -> tuple[Inputs, list[Fit]]:
    """Call this within `storage.estimating()`. Except in a small study, unprepared BOLD is taken to be all usable."""
    inputs = survey_inputs(opened)
    if inputs.catalogue.corrupt:
        raise InputError(*inputs.catalogue.corrupt)
    recipe, files = inputs.job.bold, {path for source in inputs.headers for path in source.paths}
    if sum(path.stat().st_size for path in files) <= SMALL_FILE_BYTES:
        inputs.take_bold()
    else:
        found = {source: bold for source in inputs.headers if (bold := find_prepared(source, recipe))}
        expected = expected_bold(inputs.study, recipe, inputs.headers, found)
        inputs.subjects = gather_subjects(inputs.study, expected, inputs.notes)
    if inputs.transcriptions:
        inputs.notes.append(f"{len(inputs.transcriptions)} stimuli will be transcribed")
    return inputs, make_plan(inputs)


def missing_runs(study: Study) -> dict[str, list[str]]:
    """For each subject, the stimuli that it lacks and at least half of the subjects have."""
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
    """Rough bytes."""

    disk: float  # still to be written
    memory: float  # of the largest fit, with Ray

    @staticmethod
    def of(inputs: Inputs, fits: Sequence[Fit]) -> "Footprint":
        widths = {
            id(entries): _width(next(iter(entries.values())))
            for entries in inputs.catalogue.features.values()
            if entries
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
        singles = {
            fit: {name: widths.get(id(found), 0) for name, found in fit.entries.items()}
            for fit in fits
            if not fit.members
        }

        def weights(fit: Fit, subjects: int) -> float:
            return sum(_weights(member, singles[member], subjects) for member in fit.members or [fit])

        kept = sum(weights(fit, len(fit.cohort.subjects)) for fit in fits if fit.keeps_weights)
        registered = sum(
            (4 * weights(fit, 1) + VERSION_BYTES) * (1 if fit.cohort.holds_out_subjects else len(fit.cohort.subjects))
            for fit in fits
            if fit.is_registered
        )
        held = max((_values_held(fit, own) for fit, own in singles.items()), default=0)
        # Features are in the store and in the results.
        return Footprint(4 * (2 * features + bold + kept) + registered, RAY_BYTES + 4 * held)


def _width(entry: Entry) -> int:
    extractor = entry.extractor
    if entry.is_complete:
        return entry.width or 0
    if extractor.reads is None:
        return outline_of(entry.source).columns
    if isinstance(extractor, Pretrained):
        hidden = next(
            (extractor.config[key] for key in ("hidden_size", "d_model", "n_embd") if key in extractor.config), 2048
        )
        return hidden * len(extractor.layer or [0])
    return UNKNOWN_WIDTH if extractor.has_model else getattr(extractor, "coefficients", getattr(extractor, "values", 3))


def design_shape(fit: Fit, widths: dict[str, int]) -> tuple[int, int, int]:
    """The training rows, input columns and outputs of a fit, taken as a linear model."""
    model, targets = fit.single_model, len(next(iter(fit.cohort.subjects.values())).targets)
    rows, reduced = int(fit.partition.train.sum()), _reduced(fit, widths)
    if fit.decodes:
        return rows, targets * getattr(model, "frames", 1), reduced
    return rows, reduced * len(getattr(model, "all_lags", [0])), targets


def _reduced(fit: Fit, widths: dict[str, int]) -> int:
    return sum(min(width, of_feature(fit.single_model.pca, name, None) or width) for name, width in widths.items())


def _weights(fit: Fit, widths: dict[str, int], subjects: int) -> float:
    """How many weights the model has, with heads for this many subjects."""
    _, columns, outputs = design_shape(fit, widths)
    heads = 1 if subjects == 1 or fit.decodes or fit.cohort.holds_out_subjects else 1 + subjects
    if fit.model.is_closed_form:
        return columns * outputs * heads
    width, targets = getattr(fit.model, "width", None) or 256, len(next(iter(fit.cohort.subjects.values())).targets)
    return width * (_reduced(fit, widths) + targets * heads + 12 * width)


def _values_held(fit: Fit, widths: dict[str, int]) -> float:
    """How many values the fit holds at once."""
    cohort, weights = fit.cohort, _weights(fit, widths, len(fit.cohort.subjects))
    rows, columns, _ = design_shape(fit, widths)
    features = cohort.amount.hours * 3600 / cohort.spacing * (sum(widths.values()) + _reduced(fit, widths))
    if not fit.model.is_closed_form:
        return features + rows * len(next(iter(cohort.subjects.values())).targets) + 6 * weights + BLOCK_BYTES / 4
    whole = rows * columns if fit.decodes or columns > rows else 0
    return features + 2 * whole + MATRIX_COPIES * min(rows, columns) ** 2 + weights + BLOCK_BYTES / 4
