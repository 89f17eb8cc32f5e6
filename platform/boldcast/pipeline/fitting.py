"""Carrying out fits: read, fit, score, save. Plain functions, which the engine hands to its workers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import safetensors.torch
import torch
from torch import nn

from boldcast.errors import InputError, WorkFailed, describe
from boldcast.job.fit import Fit
from boldcast.job.subjects import common_space
from boldcast.models.data import RunData, TrainingData
from boldcast.models.decoders.decoder import Decoder
from boldcast.models.ensemble import Ensemble, join_decoders
from boldcast.models.model import Session
from boldcast.models.team import Team
from boldcast.pipeline.bundle import Bundle, write_tensors
from boldcast.pipeline.candidates import candidate_table
from boldcast.pipeline.outcome import (
    Outcome,
    bundle_folder,
    checkpoint_file,
    is_finished,
    queries_file,
    remove_checkpoints,
    validation_file,
)
from boldcast.pipeline.retrieving import score_decoder
from boldcast.pipeline.samples import FeatureReader
from boldcast.pipeline.scoring import score_encoder, validation_scores
from boldcast.pipeline.sides import training_side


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
    hidden = fit.partition.test & layout.grouped_with(fit.partition.train)
    runs = [
        RunData(
            trained.index(rows.run.subject),
            reader.at_segments(rows) if fit.decodes else reader.at_rows(rows, fit.tested_only),
            training_side(fit, rows, fit.partition.train[layout.of_run(n)]),
            layout.of_run(n),
            hidden[layout.of_run(n)],
        )
        for n, rows in enumerate(layout.runs)
        if fit.partition.train[layout.of_run(n)].any()
    ]
    if 2 * sum(run.bold.emptied_rows for run in runs) > fit.partition.train.sum():
        raise InputError(
            "split: the runs have too few training rows each for their confounds, which would leave nothing; name "
            "fewer in bold.confounds, or split between runs"
        )
    return TrainingData(
        runs,
        fit.partition,
        np.array([subjects[name].usable for name in trained]),
        fit.cohort.spacing,
        not fit.cohort.holds_out_subjects,
    )


def _fit_together(fits: Sequence[Fit], reader: FeatureReader, device: torch.device) -> Iterator[None]:
    """Yields as each fit is saved."""
    datasets = [training_data(fit, reader) for fit in fits]
    sessions = [Session(device, fit.seed, checkpoint_file(fit), Team.current()) for fit in fits]
    first = fits[0]
    modules: Iterable[nn.Module] = (
        [_blend(first, datasets[0], device)] if first.members else first.model.fit_together(datasets, sessions)
    )
    for fit, data, session, module in zip(fits, datasets, sessions, modules, strict=True):
        unbiased = module
        if fit.is_member and not fit.decodes and fit.model.learns_from_validation:
            unbiased = fit.model.fit(data.without_validation(), session.part("unbiased"))
        if session.team.leads:
            _finish(fit, data, session, module, unbiased, reader)
        yield


def _blend(fit: Fit, data: TrainingData, device: torch.device) -> nn.Module:
    assert isinstance(fit.model, Ensemble)
    if failed := [member for member in fit.members if not is_finished(member)]:
        raise WorkFailed(f"its member {failed[0]} did not finish")
    bundles = [Bundle.load(bundle_folder(member), device) for member in fit.members]
    if fit.decodes:
        return join_decoders([bundle.module for bundle in bundles])
    scores = [safetensors.torch.load_file(validation_file(member)) for member in fit.members]
    unscored = torch.full((data.shape.targets,), torch.nan)
    r = torch.stack(
        [torch.stack([found.get(name, unscored) for found in scores]) for name in bundles[0].subjects or scores[0]]
    )
    r = r if data.has_own_heads else r.nanmean(0, keepdim=True)
    return fit.model.combine([bundle.module for bundle in bundles], data.shape, r).to(device)


@torch.no_grad()
def _finish(
    fit: Fit, data: TrainingData, session: Session, module: nn.Module, unbiased: nn.Module, reader: FeatureReader
) -> None:
    """`unbiased` has not learnt from the validation rows."""
    cohort = fit.cohort
    bundle = Bundle(
        fit.model,
        module,
        data.shape,
        fit.extractors,
        cohort.recipe,
        cohort.layout.runs[0].run.tr,
        next(iter(cohort.subjects.values())).targets,
        cohort.layout.names("subject", fit.partition.train) if data.has_own_heads else [],
        candidate_table(fit, module, reader) if isinstance(module, Decoder) and fit.is_registered else None,
        space=common_space(cohort.subjects.values()) if isinstance(module, Decoder) else None,
        feature_code={name: extractor.code_version() for name, extractor in fit.extractors.items()},
    )
    outcome = Outcome(curve=session.curve, notes=session.notes)
    if isinstance(module, Decoder):
        write_tensors(queries_file(fit), score_decoder(fit, module, reader, outcome))
    else:
        score_encoder(fit, bundle, reader, outcome)
        if fit.is_member:
            write_tensors(validation_file(fit), validation_scores(fit, replace(bundle, module=unbiased), reader))
    if fit.keeps_weights:
        bundle.save(bundle_folder(fit))
    outcome.save(fit.folder)
    remove_checkpoints(fit)
