"""Using a fitted model on new input. Scoring, Python and the command line all end in the bundle's one module."""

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
from boldcast.errors import InputError, Problems, some, suggest
from boldcast.features.catalogue import Catalogue, build_catalogue
from boldcast.features.extraction import Models, extract_here
from boldcast.features.series import Steps
from boldcast.media.probe import Span
from boldcast.models.data import Features
from boldcast.models.decoders.decoder import Decoder, readable
from boldcast.pipeline.bundle import Bundle
from boldcast.pipeline.retrieving import describe_segments
from boldcast.pipeline.samples import FeatureReader, feature_width
from boldcast.pipeline.uploads import Tracks, as_tracks, group_inputs
from boldcast.study.clock import TRACK_KINDS, Placement, Stimulus

NEW = "new"  # the name of the stimulus being predicted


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
        if features:
            return self.encode(*self._given(features, allow_missing))
        catalogue = self._extract(as_tracks(files, tracks), allow_missing)
        steps = Steps.covering(Span(0, catalogue.durations[NEW]), self.tr)
        reader = FeatureReader(catalogue.features, self.bundle.shape.features)
        return self.encode(*reader.between([Placement(NEW)], steps.starts, steps.ends))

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
        prepared = bundle.recipe.apply(_matrix(bold, len(self.targets), "the BOLD"))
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
            reader = FeatureReader(self._extract(tracks, allow_missing).features, self.bundle.shape.features)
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
        widths = self.bundle.shape.features
        for name in arrays:
            if name not in widths:
                raise InputError(f"the model has no feature '{name}'; {suggest(name, widths)}")
        self._check_missing([name for name in widths if name not in arrays], allow_missing)
        given = {
            name: torch.tensor(_matrix(values, widths[name], f"feature '{name}'")).float()
            for name, values in arrays.items()
        }
        if len(lengths := {len(values) for values in given.values()}) > 1:
            raise InputError(f"the features have {some(sorted(lengths))} rows; give each one row per TR")
        rows = lengths.pop()
        features = {name: given.get(name, torch.full((rows, width), torch.nan)) for name, width in widths.items()}
        present = {name: ~values.isnan().all(dim=1) for name, values in features.items()}
        for name, values in features.items():
            if not values[present[name]].isfinite().all():
                raise InputError(
                    f"feature '{name}' has a row that is partly NaN or infinite; fill it, or make it all NaN"
                )
        return features, present

    def _extract(self, tracks: Tracks, allow_missing: bool) -> Catalogue:
        """The model's features for one stimulus, through the same store as in training."""
        extractors = dict(self.bundle.features)
        precomputed = [name for name, extractor in extractors.items() if extractor.reads is None]
        for track in tracks:
            if track.partition(".")[0] not in TRACK_KINDS and track not in precomputed:
                raise InputError(f"'{track}' is not a track; {suggest(track, [*TRACK_KINDS, *precomputed])}")
        for name in precomputed:
            extractor = extractors.pop(name)
            if name in tracks:
                extractors[name] = extractor.model_copy(update={"path": str(tracks[name].absolute())})
        stimulus = Stimulus(NEW, NEW, {track: path for track, path in tracks.items() if track not in precomputed})
        problems = Problems()
        for name, extractor in extractors.items():
            if extractor.source(stimulus, Path()) and extractor.pinned(Path()).identity() != extractor.identity():
                problems.append(
                    f"the pretrained model of feature '{name}' has changed since the fit; restore its folder"
                )
        catalogue = build_catalogue(extractors, {NEW: stimulus}, Path(), problems)
        Problems(problems + catalogue.corrupt).raise_any()
        catalogue.features = {name: catalogue.features.get(name, {}) for name in self.bundle.features}
        self._check_missing([name for name, entries in catalogue.features.items() if not entries], allow_missing)
        Problems(extract_here(catalogue.entries(), self._models)).raise_any()
        for name, entries in catalogue.features.items():
            expected = self.bundle.shape.features[name]
            if entries and entries[NEW].width and (width := feature_width(name, entries)) != expected:
                raise InputError(
                    f"{entries[NEW].source} gives {width} columns, but feature '{name}' was fitted with {expected}"
                )
        return catalogue

    def _check_missing(self, missing: Sequence[str], allow_missing: bool) -> None:
        features = self.bundle.features
        needs = [f"{name} ({features[name].needs})" for name in missing]
        if len(missing) == len(features):
            raise InputError(f"the input has none of the model's features: {some(needs)}; give their tracks")
        if missing and not allow_missing:
            raise InputError(
                f"the input lacks {some(needs)}; add the files, or pass --allow-missing (in Python, "
                "allow_missing=True) to use the training mean"
            )


def _matrix(values: ArrayLike, width: int, what: str) -> np.ndarray:
    try:
        matrix = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{what} is not an array of numbers; give rows of equal length") from None
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[1] != width or not len(matrix):
        raise InputError(f"{what} has the shape {matrix.shape}; the model needs (rows, {width})")
    return matrix
