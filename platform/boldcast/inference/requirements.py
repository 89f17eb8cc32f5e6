"""The features that a fitted model needs, and getting them for a new stimulus.

This holds no weights, so the server can send it to the processes that extract.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from boldcast.errors import InputError, Problems, some, suggest
from boldcast.features.catalogue import Catalogue, build_catalogue
from boldcast.features.extraction import UnloadableModel, extract_here
from boldcast.features.extractor import Extractor
from boldcast.features.extractors.named_columns import NamedColumns, column_order
from boldcast.features.loaded_models import Models
from boldcast.features.series import Steps
from boldcast.features.transcription import Transcriber
from boldcast.inference.tracks import Tracks
from boldcast.media.probe import Span
from boldcast.models.samples import FeatureReader, feature_width
from boldcast.store.facts import Facts
from boldcast.store.home import Store
from boldcast.study.clock import TRACK_KINDS, TRANSCRIBER, Placement, Stimulus
from boldcast.study.names import only_count, order_of
from boldcast.work import Worker, run_here

NEW = "new"  # the name of the stimulus being predicted
DEFAULT_TRANSCRIBER = Transcriber(TRANSCRIBER, None, Path())


class ModelUnavailable(InputError):
    """A feature's model cannot be loaded, whatever the input."""


@dataclass(frozen=True)
class FeatureRequirements:
    """The extractors and widths of a model's features, and the seconds between their rows."""

    extractors: dict[str, Extractor]
    widths: dict[str, int]
    tr: float
    feature_code: Mapping[str, Any] = field(default_factory=dict)  # as the bundle has it
    transcriber: Transcriber = DEFAULT_TRANSCRIBER

    @property
    def precomputed(self) -> list[str]:
        """The names of the features that are read from files of values, instead of being extracted."""
        return [name for name, extractor in self.extractors.items() if extractor.reads is None]

    def is_track(self, name: str) -> bool:
        """Return whether an input file can be given under this name."""
        return name.partition(".")[0] in TRACK_KINDS or name in self.precomputed

    def extract(self, tracks: Tracks, allow_missing: bool, models: Models, store: Store) -> Catalogue:
        """Extract one stimulus's features into the store, transcribing it if need be, and return their catalogue."""
        catalogue = self.catalogue(_transcribed(tracks, self.transcriber, models, store), allow_missing, store)
        for entry in catalogue.entries():
            require_unchanged(entry.extractor, store.facts)
        self.fill(catalogue, models, store)
        return catalogue

    def catalogue(self, tracks: Tracks, allow_missing: bool, store: Store) -> Catalogue:
        """Check one stimulus's tracks, and list the features to extract. No picture or sound is decoded yet."""
        for track in tracks:
            if not self.is_track(track):
                raise InputError(f"'{track}' is not a track; {suggest(track, [*TRACK_KINDS, *self.precomputed])}")
        extractors, recorded = dict(self.extractors), dict(tracks)
        for name in self.precomputed:
            extractor = extractors.pop(name)
            if name in tracks:
                extractors[name] = extractor.model_copy(update={"path": str(recorded.pop(name).absolute())})
        problems = Problems()
        catalogue = build_catalogue(extractors, {NEW: Stimulus(NEW, NEW, recorded)}, Path(), store, problems)
        Problems(problems + catalogue.corrupt).raise_any()
        catalogue.features = {name: catalogue.features.get(name, {}) for name in self.extractors}
        self._check_missing([name for name, entries in catalogue.features.items() if not entries], allow_missing)
        for name in (name for name, entries in catalogue.features.items() if entries and name in self.feature_code):
            if self.extractors[name].code_version() != self.feature_code[name]:
                raise InputError(
                    f"the code of feature '{name}' ({self.extractors[name].kind}) has changed since the fit, and may "
                    "give other values; run the model's job again, or restore that code"
                )
        return catalogue

    def fill(self, catalogue: Catalogue, models: Models, store: Store) -> None:
        """Extract what the catalogue lacks in this process, and check each feature's width."""
        failures = extract_here(catalogue.entries(), models, store)
        if any(isinstance(failure, UnloadableModel) for failure in failures):
            raise ModelUnavailable(*map(str, failures))
        Problems(map(str, failures)).raise_any()
        for name, entries in catalogue.features.items():
            if entries and entries[NEW].width and (width := feature_width(name, entries)) != self.widths[name]:
                raise InputError(
                    f"{entries[NEW].source} gives {width} columns, but feature '{name}' was fitted with "
                    f"{self.widths[name]}"
                )

    def reader(self, catalogue: Catalogue) -> FeatureReader:
        """Return a reader of a filled catalogue's features."""
        return FeatureReader(catalogue.features, self.widths)

    def rows(self, catalogue: Catalogue) -> dict[str, np.ndarray]:
        """Return each feature of a filled catalogue as (rows, width), with one row per TR. An absent row is NaN."""
        steps = Steps.covering(Span(0, catalogue.durations[NEW]), self.tr)
        features, present = self.reader(catalogue).between([Placement(NEW)], steps.starts, steps.ends)
        return {name: values.where(present[name][:, None], np.nan).numpy() for name, values in features.items()}

    def matrices(self, arrays: Mapping[str, ArrayLike], allow_missing: bool) -> dict[str, np.ndarray]:
        """Check features that were given as arrays, and return each as float32 (rows, width)."""
        for name in arrays:
            if name not in self.widths:
                raise InputError(f"the model has no feature '{name}'; {suggest(name, self.widths)}")
        self._check_missing([name for name in self.widths if name not in arrays], allow_missing)
        given = {
            name: as_matrix(values, self.widths[name], f"feature '{name}'", np.float32, self._columns(name))
            for name, values in arrays.items()
        }
        if len(lengths := {len(values) for values in given.values()}) > 1:
            raise InputError(f"the features have {some(sorted(lengths))} rows; give each one row per TR")
        for name, values in given.items():
            if not (finite := np.isfinite(values)).all() and not np.isnan(values[~finite.all(axis=1)]).all():
                raise InputError(
                    f"feature '{name}' has a row that is partly NaN or infinite; fill it, or make it all NaN"
                )
        return given

    def _columns(self, name: str) -> Sequence[str]:
        """Return the names of a feature's columns, if it has one value for each."""
        extractor = self.extractors[name]
        columns = extractor.columns or () if isinstance(extractor, NamedColumns) else ()
        return columns if len(columns) == self.widths[name] else ()

    def _check_missing(self, missing: Sequence[str], allow_missing: bool) -> None:
        lacking = [f"{name} ({self.extractors[name].track_name})" for name in missing]
        if len(missing) == len(self.extractors):
            raise InputError(f"the input has none of the model's features: {some(lacking)}; give their tracks")
        if missing and not allow_missing:
            raise InputError(
                f"the input lacks {some(lacking)}; add the files, or pass --allow-missing (in Python and over HTTP, "
                "set allow_missing) to do without them"
            )


def _transcribed(tracks: Tracks, transcriber: Transcriber, models: Models, store: Store) -> Tracks:
    """Return the tracks with Whisper's transcript in place of each `auto`."""
    stimulus = Stimulus(NEW, NEW, tracks)
    _, waiting = transcriber.assign(stimulus, store)
    with store.lease(each.key for each in waiting):
        if waiting := [each for each in waiting if not each.is_done]:
            worker = models.keep("transcriber", lambda: Worker(models.device.type == "cuda"))  # which keeps Whisper
            Problems(map(str, run_here(waiting, worker))).raise_any()
    return transcriber.assign(stimulus, store)[0].tracks


def require_unchanged(extractor: Extractor, facts: Facts) -> None:
    """Refuse an extractor whose pretrained model is no longer the one that it was pinned to."""
    if extractor.pinned(Path(), facts).identity() != extractor.identity():
        raise InputError(f"the pretrained model of {extractor.kind} has changed since the fit; restore its folder")


def as_matrix(values: ArrayLike, width: int, what: str, dtype: DTypeLike, names: Sequence[str] = ()) -> np.ndarray:
    """Return `values` as (rows, width), or refuse them as `what`. A data frame's columns are matched to `names`."""
    try:
        with np.errstate(over="ignore"):
            matrix = np.asarray(values, dtype=dtype)
    except TypeError, ValueError:
        raise InputError(f"{what} is not an array of numbers; give rows of equal length") from None
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[1] != width or not len(matrix):
        raise InputError(f"{what} has the shape {matrix.shape}; the model needs (rows, {width})")
    given = [str(name) for name in getattr(values, "columns", ())]
    if names and given and (order_of(given, names) or not (only_count(given) or only_count(names))):
        matrix = matrix[:, column_order(what, given, names, "what the model was fitted on")]
    return np.ascontiguousarray(matrix)
