"""The zips that the Algonauts 2025 challenge takes on Codabench."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from boldcast.errors import InputError, WorkFailed, some
from boldcast.store.files import atomic
from boldcast.study.clock import Run, Study
from boldcast.study.pickles import read_dictionary, write_dictionary

SUBJECTS = ("sub-01", "sub-02", "sub-03", "sub-05")
PARCELS = 1000
SEASON_7 = re.compile(r"s07e\d\d[a-z]")

Entries = dict[str, dict[str, np.ndarray]]  # by subject and stimulus


def challenge_runs(study: Study) -> list[Run]:
    """Return the runs that have a number of rows and no BOLD, which are the ones to predict."""
    return [run for run in study.runs if not run.bold and run.rows]


def check_submittable(study: Study, widths: set[int], average: int) -> None:
    """Refuse a study that has no run to predict, or whose targets or rows the challenge does not take."""
    if not challenge_runs(study):
        raise InputError(
            "export: there is no run to predict; download fmri/*/target_sample_number, or give runs "
            "with `rows` and no `bold`"
        )
    if widths != {PARCELS} or average != 1:
        raise InputError(
            f"export: the challenge takes {PARCELS} parcels at every TR, not {some(widths)} at every {average}"
        )


def write_submissions(predictions: Mapping[Run, np.ndarray], study: Study, folder: Path) -> list[str]:
    """Write and verify a zip for each phase, from predictions of shape (rows, parcels). Return any remarks."""
    phases: dict[str, Entries] = {}
    counts, notes = {}, []
    for run, bold in predictions.items():
        stimulus, subject = (
            (study.presented(run) or run.placements)[0].stimulus,
            "sub-" + run.subject.removeprefix("sub-"),
        )
        if (unfitted := ~np.isfinite(bold).all(axis=0)).any():  # one NaN would void the whole score
            bold = np.where(unfitted, bold[:, ~unfitted].mean(axis=1, keepdims=True), bold)
            notes.append(f"{subject}: the export gives {unfitted.sum()} parcels with no fit the mean of the others")
        phase = phases.setdefault("friends_s7" if SEASON_7.fullmatch(stimulus) else "ood", {})
        phase.setdefault(subject, {})[stimulus] = np.ascontiguousarray(bold, np.float32)
        counts[subject, stimulus] = run.rows
    for name, entries in phases.items():
        path = folder / f"fmri_predictions_{name}.zip"
        with atomic(path) as scratch:
            with zipfile.ZipFile(scratch, "w") as archive, archive.open(f"{path.stem}.npy", "w") as file:
                write_dictionary(file, entries)
            with zipfile.ZipFile(scratch) as archive, archive.open(f"{path.stem}.npy") as file:
                _verify(read_dictionary(file, path), entries, counts, path)
        if lacking := [subject for subject in SUBJECTS if subject not in entries]:
            notes.append(f"{path.name} lacks {some(lacking)}, and Codabench needs all four subjects")
    return notes


def _verify(saved: Entries, meant: Entries, counts: Mapping[tuple[str, str], int | None], path: Path) -> None:
    for subject, entries in meant.items():
        for stimulus in entries:
            bold = saved[subject][stimulus]
            if (
                bold.shape != (counts[subject, stimulus], PARCELS)
                or bold.dtype != np.float32
                or not np.isfinite(bold).all()
            ):
                raise WorkFailed(f"{path} was not written: {subject}, {stimulus} has the wrong shape, or is not finite")
            if (flat := np.ptp(bold, axis=0) == 0).any():
                raise WorkFailed(
                    f"{path} was not written: {flat.sum()} parcels of {subject}, {stimulus} are constant, and "
                    "cannot be scored; add a feature that this film has"
                )
