"""Carrying out fits: read, fit, score, save. Plain functions, which the engine hands to its workers."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import nn

from boldcast.errors import describe
from boldcast.job.plan import Fit
from boldcast.models.data import RunData, TrainingData
from boldcast.models.decoders.decoder import Decoder, DecoderModel
from boldcast.models.model import Session
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.outcome import Outcome, bundle_folder, is_finished
from boldcast.pipeline.samples import FeatureReader
from boldcast.pipeline.scoring import candidate_table, score_decoder, score_encoder


def run_fits(fits: Sequence[Fit], device: torch.device) -> list[str]:
    """Finish each fit that is not finished. One that fails does not stop the others; returns the failures."""
    failures = []
    # Neighbours with the same features read them once, and with the same design share what a model can share.
    for _, neighbours in groupby(fits, lambda fit: [(name, id(found)) for name, found in fit.entries.items()]):
        reader = None
        for _, group in groupby(neighbours, lambda fit: fit.design_key if fit.model.is_closed_form else fit.key):
            waiting = [fit for fit in group if not is_finished(fit)]
            while waiting:
                try:
                    reader = reader or FeatureReader(waiting[0].entries)
                    for _ in _fit_together(list(waiting), reader, device):
                        waiting.pop(0)
                except Exception as error:
                    failures.append(f"{waiting.pop(0)}: {describe(error)}")
    return failures


def training_data(fit: Fit, reader: FeatureReader) -> TrainingData:
    layout, subjects = fit.cohort.layout, fit.cohort.subjects
    trained = layout.names("subject", fit.partition.train)
    read = reader.at_segments if isinstance(fit.model, DecoderModel) else reader.at_rows
    runs = [
        RunData(
            trained.index(rows.run.subject),
            read(rows),
            subjects[rows.run.subject].bold[rows.run].path,
            layout.of_run(n),
        )
        for n, rows in enumerate(layout.runs)
        if fit.partition.train[layout.of_run(n)].any()
    ]
    return TrainingData(runs, fit.partition, np.array([subjects[name].usable for name in trained]), fit.cohort.spacing)


def _fit_together(fits: Sequence[Fit], reader: FeatureReader, device: torch.device) -> Iterator[None]:
    """Yields as each fit is saved."""
    datasets = [training_data(fit, reader) for fit in fits]
    sessions = [Session(device, fit.seed, fit.folder / "checkpoint.pt") for fit in fits]
    modules = fits[0].model.fit_together(datasets, sessions)
    for fit, data, session, module in zip(fits, datasets, sessions, modules, strict=True):
        _finish(fit, data, session, module, reader)
        yield


@torch.no_grad()
def _finish(fit: Fit, data: TrainingData, session: Session, module: nn.Module, reader: FeatureReader) -> None:
    cohort = fit.cohort
    bundle = Bundle(
        fit.model,
        module,
        data.shape,
        fit.extractors,
        cohort.recipe,
        cohort.layout.runs[0].run.tr,
        next(iter(cohort.subjects.values())).targets,
        cohort.layout.names("subject", fit.partition.train),
        candidate_table(fit, module, reader) if isinstance(module, Decoder) and fit.is_registered else None,
    )
    outcome = Outcome(curve=session.curve, notes=session.notes)
    if isinstance(module, Decoder):
        score_decoder(fit, module, reader, outcome)
    else:
        score_encoder(fit, bundle, reader, outcome)
    if fit.is_registered:
        bundle.save(bundle_folder(fit))
    outcome.save(fit.folder)
    assert session.checkpoint
    session.checkpoint.unlink(missing_ok=True)
