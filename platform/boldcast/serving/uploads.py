"""Turning uploads into features. Each batch has a folder of its own, and nothing of it outlives the reply."""

import logging
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from cachetools import LRUCache

from boldcast.errors import BoldcastError, InputError, describe
from boldcast.features.catalogue import Catalogue
from boldcast.features.extraction import Models, extract_here, plan_tasks, shards_of
from boldcast.features.extractor import Extractor
from boldcast.features.extractors.pretrained import HubModel
from boldcast.features.survey import track_end
from boldcast.inference.requirements import NEW, FeatureRequirements, require_unchanged
from boldcast.inference.tracks import TABLES, TRANSCRIPTS, Tracks, as_tracks
from boldcast.media.probe import open_media
from boldcast.serving.metrics import ExtractorMetrics
from boldcast.serving.refusals import HttpError, TooLarge, Unavailable, Unsupported, check_length, check_values
from boldcast.serving.settings import MEGABYTE, Settings
from boldcast.store.facts import Facts
from boldcast.store.home import Store
from boldcast.study.arrays import outline_of

LARGEST_PICTURE = 8192 * 4320
ARRAY_FILES = (*TABLES, ".npy", ".parquet")  # not HDF5, whose arrays can be links to other files

Features = dict[str, np.ndarray]
log = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class Upload:
    """One uploaded file."""

    field: str  # a track, or any other name to have the track guessed
    name: str  # the sender's, for messages only
    content: bytes


@dataclass(frozen=True)
class ExtractionRequest:
    """The files of one stimulus, with the features that a model of this many targets requires of them."""

    requirements: FeatureRequirements
    targets: int
    uploads: list[Upload]
    allow_missing: bool


class UploadExtractor:
    """Computes the features of uploads, and keeps the most recently used pretrained models loaded."""

    def __init__(
        self, settings: Settings, device: torch.device, metrics: ExtractorMetrics, scratch: Path, home: Store
    ) -> None:
        self.home = home  # for the hashes of models that are folders, and for nothing of an upload
        self.settings, self.device, self.metrics, self.scratch = settings, device, metrics, scratch
        self.networks: LRUCache[str, Any] = LRUCache(settings.max_networks)
        metrics.loaded.set_function(lambda: len(self.networks))

    def run(self, requests: Sequence[ExtractionRequest]) -> list[Features | BoldcastError]:
        """Return each request's features, as arrays of shape (rows, columns), or else its error.

        The requests share the batches of their pretrained models. Only one thread may call this at a time.
        """
        self.metrics.batch_size.observe(len(requests))
        results: dict[int, Features | BoldcastError] = {}
        catalogues: dict[int, Catalogue] = {}
        models = Models(self.device)
        with tempfile.TemporaryDirectory(prefix="uploads", dir=self.scratch) as folder:
            store = Store.at(Path(folder))
            paths = [_write(request.uploads, Path(folder, str(place))) for place, request in enumerate(requests)]
            for place, request in enumerate(requests):
                try:
                    catalogue = self._examine(request, paths[place], store)
                    self._share_networks(
                        models, [shard.extractor for shard in shards_of(plan_tasks(catalogue.entries()))]
                    )
                    catalogues[place] = catalogue
                except Exception as error:
                    results[place] = _for_sender(error, paths[place])
            if len(catalogues) > 1:  # what fails here is met again below, by the request that it belongs to
                extract_here(
                    [entry for catalogue in catalogues.values() for entry in catalogue.entries()], models, store
                )
            for place, catalogue in catalogues.items():
                try:
                    requests[place].requirements.fill(catalogue, models, store)
                    results[place] = requests[place].requirements.rows(catalogue)
                    self.metrics.seconds.inc(catalogue.durations[NEW])
                except Exception as error:
                    results[place] = _for_sender(error, paths[place])
        return [results[place] for place in range(len(requests))]

    def _examine(self, request: ExtractionRequest, paths: dict[Path, Upload], store: Store) -> Catalogue:
        requirements = request.requirements
        named: Tracks = {}
        for path, upload in paths.items():
            self._check_size(path)
            if requirements.is_track(upload.field) and named.setdefault(upload.field, path) != path:
                raise InputError(f"{named[upload.field]} and {path} are both the {upload.field}; send one of them")
        tracks = as_tracks([path for path in paths if path not in named.values()], named, store.facts)
        self._check_contents(tracks, requirements, store.facts)
        catalogue = requirements.catalogue(tracks, request.allow_missing, store)
        check_length(catalogue.durations[NEW], self.settings.max_seconds)
        rows = round(catalogue.durations[NEW] / requirements.tr)
        check_values(rows * max(request.targets, *requirements.widths.values()), "the prediction")
        return catalogue

    def _check_size(self, path: Path, is_text: bool = False) -> None:
        if (is_text or path.suffix in TABLES + TRANSCRIPTS) and path.stat().st_size > self.settings.text_bytes:
            raise TooLarge(
                f"{path} is over the limit of {self.settings.text_bytes // MEGABYTE} MB for text; shorten it"
            )
        if path.suffix == ".npy":
            outline = outline_of(path)
            check_values(outline.rows * outline.columns, str(path))
        if path.suffix == ".parquet":
            file = pq.read_metadata(path)
            groups = [file.row_group(group) for group in range(file.num_row_groups)]
            columns = [group.column(column) for group in groups for column in range(group.num_columns)]
            check_values(sum(max(part.num_values, part.total_uncompressed_size // 16) for part in columns), str(path))

    def _check_contents(self, tracks: Tracks, requirements: FeatureRequirements, facts: Facts) -> None:
        for track, path in tracks.items():
            kind = "signal" if track in requirements.precomputed else track.partition(".")[0]
            if kind == "words":
                self._check_size(path, is_text=True)
            elif kind == "signal":
                if path.suffix not in ARRAY_FILES:
                    raise Unsupported(
                        f"{path} is not a kind of array that the server reads; send .npy, .parquet or .tsv"
                    )
            else:
                with open_media(path) as media:
                    pictures = [stream.codec_context for stream in media.streams.video if stream.codec_context]
                    if any(picture.width * picture.height > LARGEST_PICTURE for picture in pictures):
                        raise TooLarge(f"{path} has a picture larger than 8K; scale it down")
                check_length(track_end(kind, path, facts), self.settings.max_seconds)  # before its sound is examined

    def _share_networks(self, models: Models, extractors: Iterable[Extractor]) -> None:
        """Give `models` these extractors' networks. Features that differ only in their timing share one."""
        for extractor in extractors:
            if extractor.has_model:
                timing = {"step", "track", "reader"} if isinstance(extractor, HubModel) else None
                key = extractor.model_dump_json(exclude=timing)
                if key not in self.networks:
                    if len(self.networks) == self.networks.maxsize:
                        self.networks.popitem()  # first, so that memory never holds one too many
                    self.networks[key] = self._load(extractor)
                models.loaded[extractor.model_dump_json()] = self.networks[key]

    def _load(self, extractor: Extractor) -> Any:
        try:
            require_unchanged(extractor, self.home.facts)
            return extractor.load(self.device)
        except Exception as error:
            log.exception("%s cannot be loaded", extractor.kind)
            raise Unavailable(f"the server cannot load the model of {extractor.kind}: {describe(error)}") from None


def _write(uploads: Sequence[Upload], folder: Path) -> dict[Path, Upload]:
    """Write the uploads into a new folder. Of the sender's name for a file, only a plain ending is used."""
    folder.mkdir()
    paths = {}
    for number, upload in enumerate(uploads):
        ending = re.search(r"\.[a-z0-9]{1,10}\Z", upload.name.lower())
        path = folder / f"{number}-upload{ending[0] if ending else ''}"
        path.write_bytes(upload.content)
        paths[path] = upload
    return paths


def _for_sender(error: Exception, paths: dict[Path, Upload]) -> BoldcastError:
    """Return the error with the sender's names for the files in place of the server's paths."""
    if not isinstance(error, BoldcastError):
        log.warning("An upload cannot be read", exc_info=error)
        error = InputError(f"the upload cannot be read ({describe(error)}); save it again")
    problems = error.problems
    for path, upload in paths.items():
        problems = tuple(problem.replace(str(path), upload.name or upload.field) for problem in problems)
    return (type(error) if isinstance(error, HttpError) else InputError)(*problems)
