"""Using a fitted model on new input. Scoring, Python, the commands and HTTP all end in the bundle's one module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch.nn.functional import normalize

from boldcast.devices import best_device
from boldcast.errors import InputError
from boldcast.features.extraction import Models
from boldcast.models.data import Features
from boldcast.models.decoders.decoder import Decoder, readable
from boldcast.models.encoders.ridge import Ridge
from boldcast.models.encoders.temporal import Temporal
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.needs import NEW, Needs, as_matrix
from boldcast.pipeline.retrieving import describe_segments
from boldcast.pipeline.uploads import as_tracks, group_inputs
from boldcast.study.clock import Placement, Stimulus


@dataclass(frozen=True)
class Predictor:
    """What `boldcast.load` returns."""

    bundle: Bundle
    name: str = ""
    version: int | None = None

    @property
    def tr(self) -> float:
        """Seconds between predicted rows."""
        return self.bundle.spacing

    @property
    def targets(self) -> list[str]:
        return self.bundle.targets

    @property
    def is_decoder(self) -> bool:
        return isinstance(self.bundle.module, Decoder)

    @cached_property
    def needs(self) -> Needs:
        return Needs(dict(self.bundle.features), dict(self.bundle.shape.features), self.tr)

    def predict(
        self,
        *files: str | Path,
        features: Mapping[str, ArrayLike] | None = None,
        allow_missing: bool = False,
        **tracks: str | Path,
    ) -> np.ndarray:
        """BOLD as (rows, targets), where row j covers [j·tr, (j+1)·tr) of the stimulus.

        Give one stimulus's files, or `features` with one row per TR. With `allow_missing`, a feature that the input
        lacks stays at its training mean.
        """
        if self.is_decoder:
            raise InputError(f"{self.name or 'this model'} is a decoder; give it BOLD, through `decode`")
        if bool(files or tracks) == bool(features):
            raise InputError("give either a stimulus's files or `features`")
        if not features:
            features = self.needs.rows(self.needs.extract(as_tracks(files, tracks), allow_missing, self._models))
        return self.encode(*self._given(features, allow_missing))

    def predict_many(self, runs: Sequence[Mapping[str, np.ndarray]]) -> list[np.ndarray]:
        """`predict` for several runs' features, with missing ones allowed. Linear models take them in one pass."""
        if len(runs) == 1 or not isinstance(model := self.bundle.model, Ridge | Temporal):
            return [self.predict(features=run, allow_missing=True) for run in runs]
        # Absent rows read as a run's border does, so a gap of them as long as the lags keeps the runs apart.
        gap = max(model.context())
        lengths = [len(next(iter(run.values()))) for run in runs]
        starts = np.cumsum([0, *(length + gap for length in lengths)])
        joined = {name: np.full((starts[-1], width), np.nan, np.float32) for name, width in self.needs.widths.items()}
        for run, start in zip(runs, starts, strict=False):
            for name, values in run.items():
                joined[name][start : start + len(values)] = values
        bold = self.predict(features=joined)
        return [bold[start : start + length] for start, length in zip(starts, lengths, strict=False)]

    @torch.no_grad()
    def encode(self, features: Features, present: Features) -> np.ndarray:
        return self.bundle.module(features, present, self.bundle.head).cpu().numpy()

    @torch.no_grad()
    def decode(
        self,
        bold: ArrayLike,
        tr: float | None = None,
        top: int = 10,
        candidates: Sequence[str | Path] = (),
        allow_missing: bool = False,
    ) -> pl.DataFrame:
        """The best candidates for each step of a run's raw (rows, targets). `time` is the step's end in the run.

        `candidates` are the files of new stimuli to choose among, instead of the model's own segments.
        """
        bundle, decoder = self.bundle, self.bundle.module
        if not isinstance(decoder, Decoder) or bundle.candidates is None:
            raise InputError(f"{self.name or 'this model'} is an encoder; give it a stimulus, through `predict`")
        if tr is not None and not np.isclose(tr, bundle.tr):
            raise InputError(f"the model was fitted at a TR of {bundle.tr:g} s, not {tr:g} s; resample the run")
        prepared = bundle.recipe.apply(as_matrix(bold, len(self.targets), "the BOLD", float))
        ends = np.arange(1.0, len(prepared) + 1)
        centres = decoder.options.centres(ends, self.tr)
        kept = readable(centres, np.isfinite(prepared).any(axis=1))
        if not kept.any():
            raise InputError("the BOLD is too short, or constant or NaN throughout; give a whole run")
        queries = normalize(decoder(torch.from_numpy(prepared), torch.from_numpy(centres[kept])), dim=1)
        table = self._candidates(decoder, candidates, allow_missing) if candidates else bundle.candidates
        pool = normalize(table["vector"].to_torch().to(queries), dim=1)
        best = [(part @ pool.T).topk(min(top, len(pool))) for part in queries.split(256)]
        cosines, places = (torch.cat(side).cpu().numpy() for side in zip(*best, strict=True))
        ranking = {
            "time": np.repeat(ends[kept] * self.tr, places.shape[1]),
            "rank": np.tile(np.arange(1, places.shape[1] + 1), len(places)),
            "cosine": cosines.ravel(),
        }
        return pl.DataFrame(ranking).hstack(table.drop("vector")[places.ravel()])

    def _candidates(self, decoder: Decoder, files: Sequence[str | Path], allow_missing: bool) -> pl.DataFrame:
        heard, tables = max(extractor.look_back for extractor in self.bundle.features.values()), []
        for name, tracks in group_inputs([str(file) for file in files]).items():
            reader = self.needs.reader(self.needs.extract(tracks, allow_missing, self._models))
            starts, ends = reader.grid(NEW)
            vectors = decoder.embed(*reader.between([Placement(NEW)], starts, ends))
            filled = vectors.any(dim=1).cpu().numpy()
            tables.append(
                describe_segments(Stimulus(name, name, tracks), starts[filled], ends[filled], heard, vectors[filled])
            )
        return pl.concat(tables)

    @cached_property
    def _models(self) -> Models:
        return Models(best_device())

    def _given(self, arrays: Mapping[str, ArrayLike], allow_missing: bool) -> tuple[Features, Features]:
        given = self.needs.matrices(arrays, allow_missing)
        rows = len(next(iter(given.values())))
        features, present = {}, {}
        for name, width in self.needs.widths.items():
            if name in given:
                features[name], present[name] = torch.tensor(given[name]), torch.tensor(~np.isnan(given[name][:, 0]))
            else:
                features[name], present[name] = torch.zeros(1).expand(rows, width), torch.zeros(rows, dtype=torch.bool)
        return features, present
