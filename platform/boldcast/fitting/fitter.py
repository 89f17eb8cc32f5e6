"""Carrying out fits: read, fit, score, save. The engine decides in which process."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from boldcast.errors import InputError, WorkFailed
from boldcast.fitting.candidates import candidate_table
from boldcast.fitting.decoder_scores import score_decoder
from boldcast.fitting.encoder_scores import score_encoder, validation_scores
from boldcast.fitting.result import (
    FitResult,
    bundle_folder,
    checkpoint_file,
    is_finished,
    is_weighted_member,
    queries_file,
    remove_checkpoints,
    validation_file,
)
from boldcast.fitting.sides import training_side
from boldcast.inference.bundle import Bundle, write_tensors
from boldcast.job.fit import Fit
from boldcast.job.subjects import common_space
from boldcast.models.data import RunData, TrainingData
from boldcast.models.decoders.decoder import Decoder
from boldcast.models.ensemble import Ensemble, join_decoders
from boldcast.models.model import FitContext
from boldcast.models.process_group import ProcessGroup
from boldcast.models.samples import FeatureReader, feature_width
from boldcast.work import Curve, Epoch, Work, Worker

OVERHEAD_SECONDS = 0.05  # of scoring and saving the smallest fit
SCORED_VALUES_A_SECOND = 2e7


@dataclass(frozen=True, eq=False)
class Fitting(Work):
    """The work of one fit. Closed-form fits that differ only in their BOLD share what their model can share."""

    fit: Fit
    widths: dict[str, int]  # of its features

    def __str__(self) -> str:
        return str(self.fit)

    @property
    def key(self) -> str:
        return self.fit.key

    @property
    def is_done(self) -> bool:
        return is_finished(self.fit)

    @property
    def batch_key(self) -> str:
        return self.fit.design_key if self.fit.model.shares_work else self.key

    @property
    def trains(self) -> bool:
        return not self.fit.model.is_closed_form

    def cost(self) -> float:
        cohort = self.fit.cohort
        values = cohort.size.rows * len(next(iter(cohort.subjects.values())).targets)
        return OVERHEAD_SECONDS + values / SCORED_VALUES_A_SECOND + self.fit.cost(self.widths).seconds

    @classmethod
    def run_together(cls, batch: Sequence[Self], worker: Worker) -> Iterator[None]:
        entries, widths = batch[0].fit.entries, batch[0].widths
        reader = worker.keep(entries, lambda: FeatureReader(entries, widths))
        return _fit_together([each.fit for each in batch], reader, worker)


def fittings(fits: Sequence[Fit]) -> list[Fitting]:
    """Return the work of these fits, whose features must be stored. A feature of several widths is refused here."""
    distinct = {id(found): (name, found) for fit in fits for name, found in fit.entries.items()}
    widths = {key: feature_width(*feature) for key, feature in distinct.items()}
    return [Fitting(fit, {name: widths[id(found)] for name, found in fit.entries.items()}) for fit in fits]


def training_data(fit: Fit, reader: FeatureReader) -> TrainingData:
    """Gather the features and training BOLD of each run that the fit trains on."""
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
            partial(reader.at_rows, rows, fit.tested_only),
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
        fit.cohort.size,
        not fit.cohort.holds_out_subjects,
    )


def _fit_together(fits: Sequence[Fit], reader: FeatureReader, worker: Worker) -> Iterator[None]:
    """Fit, score and save fits that share a design, and yield as each is saved."""
    datasets = [training_data(fit, reader) for fit in fits]
    contexts = [_context(fit, worker) for fit in fits]
    first = fits[0]
    modules: Iterable[nn.Module] = (
        [_blend(first, datasets[0], worker.device)] if first.members else first.model.fit_together(datasets, contexts)
    )
    for fit, data, context, module in zip(fits, datasets, contexts, modules, strict=True):
        unbiased = module
        if is_weighted_member(fit) and fit.model.learns_from_validation:
            unbiased = fit.model.fit(data.without_validation(), context.part("unbiased"))
        if context.group.is_main:
            _finish(fit, data, context, module, unbiased, reader)
        yield


def _context(fit: Fit, worker: Worker) -> FitContext:
    def on_epoch(curve: Curve, is_last: bool) -> None:
        worker.on_epoch(Epoch(fit.name, curve, is_last))

    group = ProcessGroup(worker.rank, worker.group_size)
    return FitContext(
        worker.device, fit.seed, checkpoint_file(fit), group, on_epoch, save_requests=worker.save_requests
    )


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
    fit: Fit, data: TrainingData, context: FitContext, module: nn.Module, unbiased: nn.Module, reader: FeatureReader
) -> None:
    """Score and save a fitted module. `unbiased` is a fit of the same model that left out the validation rows."""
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
        feature_code={name: extractor.code_version() for name, extractor in fit.extractors.items()},
    )
    result = FitResult(curve=context.curve, notes=context.notes)
    if isinstance(module, Decoder):
        candidates = candidate_table(fit, module, reader) if fit.is_registered else None
        bundle = replace(bundle, candidates=candidates, space=common_space(cohort.subjects.values()))
        write_tensors(queries_file(fit), score_decoder(fit, module, reader, result))
    else:
        score_encoder(fit, bundle, reader, result)
        if fit.is_member:
            write_tensors(validation_file(fit), validation_scores(fit, replace(bundle, module=unbiased), reader))
    if fit.keeps_weights:
        bundle.save(bundle_folder(fit))
    result.save(fit.folder)
    remove_checkpoints(fit)
