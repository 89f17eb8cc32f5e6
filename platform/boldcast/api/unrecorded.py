"""Predicting the runs that have `rows` and no BOLD, and submitting them to a challenge."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, WorkFailed
from boldcast.fitting.result import bundle_folder
from boldcast.inference.bundle import Bundle
from boldcast.inference.predictor import Predictor
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.job.notes import Note
from boldcast.models.samples import FeatureReader
from boldcast.report.submission import challenge_runs, check_submittable, write_submissions
from boldcast.store.files import write_array
from boldcast.store.keys import file_name
from boldcast.study.clock import Run
from boldcast.work import Failure


def check_export(inputs: Inputs, fits: Sequence[Fit]) -> None:
    """Refuse a job whose `export` could not be made."""
    if inputs.job.export and fits:
        if all(fit.decodes for fit in fits):
            raise InputError(f"{inputs.job.label}: export: this is for encoders, and the job has none; add one")
        widths = {len(subject.targets) for subject in inputs.subjects.values()}
        check_submittable(inputs.study, widths, inputs.job.bold.average)


def predict_unrecorded(inputs: Inputs, fits: Sequence[Fit], folder: Path) -> list[Failure]:
    """Predict the runs without BOLD with each registered encoder, write any export, and return what failed."""
    encoders = [fit for fit in fits if fit.is_registered and not fit.decodes]
    failures: list[Failure] = []
    for model in dict.fromkeys(fit.name for fit in encoders):
        predictions = {}
        for run, bold in (pair for fit in encoders if fit.name == model for pair in _predictions(inputs, fit)):
            path = folder.joinpath("predictions", *map(file_name, (model, run.subject, f"{run.name}.npy")))
            write_array(path, bold)
            if inputs.job.export:
                predictions[run] = bold
        try:
            found = write_submissions(predictions, inputs.study, folder / "export" / file_name(model))
            inputs.notes += [Note("export", text) for text in found]
        except WorkFailed as error:
            failures += [Failure("", problem) for problem in error.problems]
    return failures


def _predictions(inputs: Inputs, fit: Fit) -> Iterator[tuple[Run, np.ndarray]]:
    is_shared = len(fit.cohort.subjects) > 1
    if not (runs := [run for run in challenge_runs(inputs.study) if is_shared or run.subject in fit.cohort.subjects]):
        return
    bundle = Bundle.load(bundle_folder(fit))
    reader = FeatureReader(fit.entries, bundle.shape.features)
    for run in runs:
        borders = run.start + np.arange((run.rows or 0) // bundle.recipe.average + 1) * bundle.spacing
        features = reader.between(run.placements, borders[:-1], borders[1:])
        yield run, Predictor(bundle.for_subject(run.subject)).encode(*features)
