"""Scoring an encoder on its test rows: overall, by condition and by stimulus group."""

from collections.abc import Iterator

import numpy as np
import torch

from boldcast.evaluation.layout import RunRows
from boldcast.evaluation.scores import Agreement
from boldcast.job.fit import Fit
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.outcome import ALL, Outcome
from boldcast.pipeline.samples import FeatureReader

Cell = tuple[str, str]  # condition, group


def cells_of(condition: str, group: str) -> set[Cell]:
    return {(ALL, ALL), (ALL, group), (condition or ALL, ALL)}


def runs_with(fit: Fit, subject: str, rows: np.ndarray) -> Iterator[tuple[RunRows, np.ndarray, np.ndarray]]:
    """Each of the subject's runs that has some of `rows`, with its mask, and its BOLD with NaN elsewhere."""
    layout, recorded = fit.cohort.layout, fit.cohort.subjects[subject]
    for index, run in enumerate(layout.runs):
        if run.run.subject == subject and (mask := rows[layout.of_run(index)]).any():
            yield run, mask, np.where(mask[:, None] & recorded.usable, recorded.bold[run.run].load(), np.float32("nan"))


def encoder_agreements(fit: Fit, bundle: Bundle, reader: FeatureReader, rows: np.ndarray) -> dict[Cell, Agreement]:
    assert bundle.subject is not None
    agreements: dict[Cell, Agreement] = {}
    for run, mask, measured in runs_with(fit, bundle.subject, rows):
        samples = reader.at_rows(run)
        predicted = bundle.module(samples.features, samples.present, bundle.head).cpu().numpy()
        for placement in np.unique(run.owner[mask]):
            placed = mask & (run.owner == placement)
            part = Agreement.of(predicted[placed], measured[placed])
            for cell in cells_of(run.labels("condition")[placement], run.groups[placement]):
                agreements[cell] = agreements[cell] + part if cell in agreements else part
    return dict(sorted(agreements.items()))


def validation_scores(fit: Fit, bundle: Bundle, reader: FeatureReader) -> dict[str, torch.Tensor]:
    assert fit.partition.validation
    held = fit.partition.validation.held
    return {
        subject: torch.tensor(encoder_agreements(fit, bundle.for_subject(subject), reader, held)[ALL, ALL].r).float()
        for subject in fit.cohort.layout.names("subject", held)
    }


def score_encoder(fit: Fit, bundle: Bundle, reader: FeatureReader, outcome: Outcome) -> None:
    for subject in fit.cohort.layout.names("subject", fit.partition.test):
        agreements = encoder_agreements(fit, bundle.for_subject(subject), reader, fit.partition.test)
        outcome.scores[subject] = agreements[ALL, ALL].r
        for cell, agreement in agreements.items():
            outcome.add(subject, *cell, agreement.metrics())
