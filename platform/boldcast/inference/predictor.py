"""Using a fitted model on new input. Scoring, Python, the commands and HTTP all end in the bundle's one module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike

from boldcast.devices import best_device
from boldcast.errors import InputError
from boldcast.features.catalogue import Catalogue
from boldcast.features.extraction import Models
from boldcast.features.extractor import look_back
from boldcast.features.transcription import Transcriber
from boldcast.inference.bundle import Bundle
from boldcast.inference.ranking import Pool, Question, rank_segments
from boldcast.inference.requirements import NEW, FeatureRequirements, as_matrix
from boldcast.inference.segments import describe_segments
from boldcast.inference.tracks import Tracks, as_tracks, group_inputs
from boldcast.models.data import Features
from boldcast.models.decoders.decoder import Decoder
from boldcast.models.encoders.encoder import Encoder
from boldcast.store.home import Store
from boldcast.study.clock import Placement, Stimulus


@dataclass(frozen=True)
class Predictor:
    """What `boldcast.load` returns."""

    bundle: Bundle
    name: str = ""
    version: int | None = None
    store: Store = field(default_factory=Store.configured)  # keeps the features of the files that it is given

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

    @property
    def candidates(self) -> pl.DataFrame:
        """The segments that `decode` ranks unless it is given others, as `stimulus, start, end, words`."""
        return self._pool.segments

    @cached_property
    def requirements(self) -> FeatureRequirements:
        bundle = self.bundle
        transcriber = Transcriber(bundle.transcriber, bundle.language, Path())
        return FeatureRequirements(
            dict(bundle.features), dict(bundle.shape.features), self.tr, bundle.feature_code, transcriber
        )

    def predict(
        self,
        *files: str | Path,
        features: Mapping[str, ArrayLike] | None = None,
        allow_missing: bool = False,
        tail: bool = True,
        **tracks: str | Path,
    ) -> np.ndarray:
        """BOLD as (rows, targets), where row j covers [j·tr, (j+1)·tr) of the stimulus.

        Give one stimulus's files, or `features` with one row per TR. With `allow_missing`, a feature that the input
        lacks counts as absent. A prediction from files runs on until the response is over, unless `tail` is false.
        """
        if self.is_decoder:
            raise InputError(f"{self.name or 'this model'} is a decoder; give it BOLD, through `decode`")
        if bool(files or tracks) == bool(features):
            raise InputError("give either a stimulus's files or `features`")
        if not features:
            features = self.requirements.rows(self._extract(as_tracks(files, tracks, self.store.facts), allow_missing))
            features = self.with_tail(features) if tail else features
        return self.encode(*self._given(features, allow_missing))

    def with_tail(self, features: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Each (rows, width), followed by as many absent rows as the model's response to the last one lasts."""
        rows = round(self.bundle.model.reach(self.tr) / self.tr) - 1
        return {name: np.pad(values, [(0, rows), (0, 0)], constant_values=np.nan) for name, values in features.items()}

    def predict_many(self, runs: Sequence[Mapping[str, np.ndarray]]) -> list[np.ndarray]:
        """`predict` for several runs' features, with missing ones allowed. A local model takes them in one pass."""
        if len(runs) == 1 or not (self.bundle.model.is_local and isinstance(encoder := self.bundle.module, Encoder)):
            return [self.predict(features=run, allow_missing=True) for run in runs]
        # Absent rows read as a run's border does, so a gap of them as long as the lags keeps the runs apart.
        gap = max(encoder.context)
        lengths = [len(next(iter(run.values()))) for run in runs]
        starts = np.cumsum([0, *(length + gap for length in lengths)])
        joined = {
            name: np.full((starts[-1], width), np.nan, np.float32) for name, width in self.requirements.widths.items()
        }
        for run, start in zip(runs, starts, strict=False):
            for name, values in run.items():
                joined[name][start : start + len(values)] = values
        bold = self.predict(features=joined)
        return [bold[start : start + length] for start, length in zip(starts, lengths, strict=False)]

    @torch.no_grad()
    def encode(self, features: Features, present: Features) -> np.ndarray:
        return self.bundle.module(features, present, self.bundle.head).cpu().numpy()

    def decode(
        self,
        bold: ArrayLike,
        tr: float | None = None,
        top: int = 10,
        candidates: Sequence[str | Path] = (),
        allow_missing: bool = False,
    ) -> pl.DataFrame:
        """The best candidates for each step of a run's raw (rows, targets). `time` is the step's end in the run.

        `candidates` are the files of new stimuli to choose among, instead of all the segments of the study.
        """
        question = self.question(bold, tr, top)
        return self.decode_many([question], self.pool(candidates, allow_missing))[0]

    def pool(self, files: Sequence[str | Path] = (), allow_missing: bool = False) -> Pool:
        """The segments of these new stimuli or, without any, those that the model was saved with."""
        return Pool.of(self._candidates(files, allow_missing), self._decoder) if files else self._pool

    def question(self, bold: ArrayLike, tr: float | None, top: int) -> Question:
        """A run's raw BOLD, checked and prepared for `decode_many`."""
        options = self._decoder.options
        if tr is not None and not np.isclose(tr, self.bundle.tr):
            raise InputError(f"the model was fitted at a TR of {self.bundle.tr:g} s, not {tr:g} s; resample the run")
        prepared = self.bundle.recipe.apply(as_matrix(bold, len(self.targets), "the BOLD", float, self.targets))
        return Question.of(prepared, options, self.tr, top)

    def decode_many(self, questions: Sequence[Question], pool: Pool | None = None) -> list[pl.DataFrame]:
        return rank_segments(self._decoder, questions, pool or self._pool)

    @property
    def _decoder(self) -> Decoder:
        if not isinstance(self.bundle.module, Decoder):
            raise InputError(f"{self.name or 'this model'} is an encoder; give it a stimulus, through `predict`")
        return self.bundle.module

    @cached_property
    def _pool(self) -> Pool:
        if self.bundle.candidates is None:
            raise InputError(f"{self.name or 'this model'} was saved without segments; give it `candidates`")
        return Pool.of(self.bundle.candidates, self._decoder)

    @torch.no_grad()
    def _candidates(self, files: Sequence[str | Path], allow_missing: bool) -> pl.DataFrame:
        window, tables = look_back(self.bundle.features), []
        for name, tracks in group_inputs([str(file) for file in files], self.store.facts).items():
            reader = self.requirements.reader(self._extract(tracks, allow_missing))
            starts, ends = reader.grid(NEW)
            vectors = self._decoder.embed(*reader.between([Placement(NEW)], starts, ends))
            filled = vectors.any(dim=1).cpu().numpy()
            tables.append(
                describe_segments(Stimulus(name, name, tracks), starts[filled], ends[filled], window, vectors[filled])
            )
        return pl.concat(tables)

    def _extract(self, tracks: Tracks, allow_missing: bool) -> Catalogue:
        return self.requirements.extract(tracks, allow_missing, self._models, self.store)

    @cached_property
    def _models(self) -> Models:
        return Models(best_device())

    def _given(self, arrays: Mapping[str, ArrayLike], allow_missing: bool) -> tuple[Features, Features]:
        given = self.requirements.matrices(arrays, allow_missing)
        rows = len(next(iter(given.values())))
        features, present = {}, {}
        for name, width in self.requirements.widths.items():
            if name in given:
                features[name], present[name] = torch.tensor(given[name]), torch.tensor(~np.isnan(given[name][:, 0]))
            else:
                features[name], present[name] = torch.zeros(1).expand(rows, width), torch.zeros(rows, dtype=torch.bool)
        return features, present
