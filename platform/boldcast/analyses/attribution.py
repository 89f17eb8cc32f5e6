"""How much each target and frame of BOLD adds to a decoder's retrieval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch.nn.functional import normalize

from boldcast.analyses.analysis import Analysed, Analysis, refusal_without_decoder
from boldcast.analyses.stored import StoredTable
from boldcast.analyses.tables import labelled
from boldcast.fitting.decoder_scores import Retrieval
from boldcast.fitting.result import bundle_folder
from boldcast.inference.bundle import Bundle
from boldcast.job.fit import Fit
from boldcast.job.inputs import Inputs
from boldcast.models.decoders.attribution import STEPS, integrated_gradients
from boldcast.models.decoders.contrastive import Contrastive
from boldcast.models.decoders.decoder import Decoder, DecoderModel
from boldcast.models.samples import FeatureReader
from boldcast.store.keys import key_of

VERSION = 1
WINDOWS_AT_ONCE = 256
DEFAULT_TEMPERATURE = 0.1  # for a decoder that was not trained with one
PRODUCTS_A_SECOND = 2e10


class Attribution(Analysis):
    """Adds the table `attribution`, for each registered decoder."""

    name = "attribution"
    tables = ("attribution",)

    def refusal(self, fits: Sequence[Fit]) -> str | None:
        return refusal_without_decoder(f"analyses: {self.name}", fits)

    def work(self, inputs: Inputs, fits: Sequence[Fit]) -> list[Gradients]:
        return [Gradients(fit) for fit in fits if fit.decodes and fit.is_registered and fit.partition.test.any()]

    def add_to(self, analysed: Analysed, stored: Sequence[Gradients]) -> None:
        if stored:
            analysed.tables["attribution"] = pl.concat(labelled(each.fit, each.read()) for each in stored)


@dataclass(frozen=True)
class Gradients(StoredTable):
    """One fit's integrated gradients for each target and frame, averaged over the test samples."""

    fit: Fit

    analysis = Attribution.name

    @property
    def path(self) -> Path:
        return self.fit.folder / f"attribution-{key_of(VERSION, STEPS)}.parquet"

    def cost(self) -> float:
        """Each test sample goes through the network, and against every candidate, and back, at each step."""
        widths, model = FeatureReader(self.fit.entries).widths, self.fit.single_model
        assert isinstance(model, DecoderModel)
        if not model.declares_cost:
            return math.inf
        samples, uses = int(self.fit.partition.test.sum()), 1 if model.is_closed_form else model.frames
        candidates = samples / len(self.fit.cohort.subjects)
        products = self.fit.cost(widths).weights * uses + candidates * sum(widths.values())
        return 0.1 + 2 * STEPS * samples * products / PRODUCTS_A_SECOND

    def compute(self, device: torch.device) -> pl.DataFrame:
        bundle, reader = Bundle.load(bundle_folder(self.fit), device), FeatureReader(self.fit.entries)
        decoder, tables = bundle.module, []
        assert isinstance(decoder, Decoder)
        network, frames = decoder.network, decoder.options.frames
        temperature = float(network.temperature) if isinstance(network, Contrastive) else DEFAULT_TEMPERATURE
        for subject in self.fit.cohort.layout.names("subject", self.fit.partition.test):
            if not (found := Retrieval.of(self.fit, decoder, reader, subject)):
                continue
            pool, sums = normalize(found.pool, dim=1), found.pool.new_zeros(2, frames, len(bundle.targets))
            for run, true in zip(found.runs, found.true.split([len(run.centres) for run in found.runs]), strict=True):
                recording = decoder.recording(run.bold)
                for centres, some_true in zip(
                    run.centres.split(WINDOWS_AT_ONCE), true.split(WINDOWS_AT_ONCE), strict=True
                ):
                    windows = recording.frames(centres.to(device), frames)
                    gains = integrated_gradients(network, windows, pool, some_true, temperature)
                    sums += torch.stack([gains.sum(0), gains.abs().sum(0)])
            signed, magnitude = (sums / len(found.true)).flatten(1).cpu().numpy()
            frame = np.repeat(np.arange(frames) - frames // 2, len(bundle.targets))
            columns = {"frame": frame, "target": bundle.targets * frames, "attribution": signed, "magnitude": magnitude}
            tables.append(pl.DataFrame({"subject": subject} | columns))
        return pl.concat(tables)
