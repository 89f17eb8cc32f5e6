"""The two stages of extraction, as plain functions: decode shards, then run models on them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from boldcast.errors import BoldcastError, describe
from boldcast.features.entries import SHARD_SECONDS, Entry, Shard
from boldcast.features.extractor import Extractor
from boldcast.features.layers import share_passes
from boldcast.media.decord_reader import read_frames_forward
from boldcast.media.frames import FrameRequest
from boldcast.media.sound import SoundRequest, read_sound
from boldcast.media.video import read_frames
from boldcast.store.home import Store
from boldcast.work import Failure

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Reading = list[Shard]  # served by one pass over one file
Load = list[tuple[Shard, Any]]  # shards with their decoded clips, on their way to the models
Fail = Callable[[Failure], None]


def plan_tasks(entries: Iterable[Entry]) -> list[list[Reading]]:
    """Group the missing shards into tasks, so that each file is decoded once and short files share a task."""
    missing = {shard.path: shard for entry in entries for shard in entry.missing_shards()}
    return _as_tasks(share_passes(missing.values()))


def still_missing(tasks: Iterable[list[Reading]]) -> list[list[Reading]]:
    """Plan the tasks again, without the shards that have been written since."""
    return _as_tasks(shard for shard in shards_of(tasks) if not shard.is_written)


def shards_of(tasks: Iterable[list[Reading]]) -> Iterator[Shard]:
    """Yield every shard of these tasks."""
    return (shard for task in tasks for reading in task for shard in reading)


def seconds_of(tasks: Iterable[list[Reading]]) -> float:
    """Return the stimulus time that the tasks cover, summed over their features."""
    return sum(shard.seconds for shard in shards_of(tasks))


def full_loads(tasks: Iterable[list[Reading]]) -> int:
    """Return about how many workers the models could keep equally busy. Short shards count as part of one."""
    with_models = [shard for shard in shards_of(tasks) if shard.extractor.has_model]
    shares = sum(map(_share_of_shard, _group(with_models, lambda shard: shard.extractor.reads)))
    return max(1, round(shares)) if with_models else 0


def decode(task: Iterable[Reading], fail: Fail) -> Iterator[Load]:
    """Write the shards that need no model, and yield the clips of those that do."""
    load: Load = []
    for reading in task:
        try:
            for clips in _clips(reading):
                for shard, clip in clips:
                    if shard.extractor.has_model:
                        load.append((shard, clip))
                    else:
                        shard.write(shard.extractor.compute(None, clip, shard.steps))
                if _share_of_shard([shard for shard, _ in load]) >= 0.75:
                    yield load
                    load = []
        except Exception as error:  # the other files go on
            fail(_failure(reading, error))
    if load:
        yield load


class Models:
    """Runs models on decoded clips on one device, and keeps each model once it is loaded."""

    def __init__(self, device: "torch.device") -> None:
        self.device = device
        self.loaded: dict[str, Any] = {}

    def holds(self, extractor: Extractor) -> bool:
        """Return whether the extractor's model is loaded."""
        return extractor.model_dump_json() in self.loaded

    def load(self, extractor: Extractor) -> Any:
        """Return the extractor's model, which is loaded on the first call."""
        if not self.holds(extractor):
            self.loaded[extractor.model_dump_json()] = extractor.load(self.device)
        return self.loaded[extractor.model_dump_json()]

    def run(self, load: Load, fail: Fail) -> None:
        """Compute and write these shards from their clips, and pass each failure to `fail`."""
        for batch in _group(load, lambda item: item[0].extractor.model_dump_json()):
            self._compute(batch, fail)

    def _compute(self, batch: Load, fail: Fail) -> None:
        extractor = batch[0][0].extractor
        try:
            results = extractor.compute_many(self.load(extractor), [(clip, shard.steps) for shard, clip in batch])
            for (shard, _), rows in zip(batch, results, strict=True):
                shard.write(rows)
        except Exception as error:
            if len(batch) == 1 or not self.holds(extractor):
                fail(_failure([shard for shard, _ in batch], error))
            else:
                for item in batch:  # one bad file must not take its batch with it
                    self._compute([item], fail)


def extract_here(entries: Sequence[Entry], models: Models, store: Store) -> list[Failure]:
    """Fill the entries in this process, and return what failed."""
    failures: list[Failure] = []
    missing = [entry for entry in entries if not entry.is_complete]
    with store.lease(entry.key for entry in missing):
        for task in plan_tasks(missing):
            for load in decode(task, failures.append):
                models.run(load, failures.append)
        for entry in missing:
            entry.merge()
    return failures


def _as_tasks(shards: Iterable[Shard]) -> list[list[Reading]]:
    tasks: list[list[Reading]] = []
    for of_one_track in _group(shards, lambda shard: shard.extractor.reads):
        filled = 1.0
        for reading in _group(of_one_track, _pass_of):
            if filled >= 0.75:
                tasks.append([])
                filled = 0.0
            tasks[-1].append(reading)
            filled += _share_of_shard(reading)
    return tasks


def _clips(reading: Reading) -> Iterator[Load]:
    source, reads = reading[0].source, reading[0].extractor.reads
    rounds = sorted(_group(reading, lambda shard: shard.number), key=lambda shards: shards[0].number)
    clips: Any
    if reads in ("video", "audio"):
        requests = [[shard.extractor.request(shard.steps) for shard in shards] for shards in rounds]
        if reading[0].extractor.reader == "decord":
            clips = read_frames_forward(source, cast(list[list[FrameRequest]], requests))
        elif reads == "video":
            clips = [read_frames(source, cast(list[FrameRequest], requests[0]), reading[0].repairs)]
        else:
            clips = read_sound(source, cast(list[list[SoundRequest]], requests), reading[0].repairs)
    else:
        extractors = {id(shard.extractor): shard.extractor for shard in reading}
        tracks = {key: extractor.read(source) for key, extractor in extractors.items()}
        clips = ([tracks[id(shard.extractor)] for shard in shards] for shards in rounds)
    for shards, decoded in zip(rounds, clips, strict=True):
        yield list(zip(shards, decoded, strict=True))


def _pass_of(shard: Shard) -> Hashable:
    """PyAV seeks to each shard of video. Everything else is read forward, in one pass over the file."""
    seeks = shard.extractor.reads == "video" and shard.extractor.reader == "pyav"
    return shard.source, shard.extractor.reader, seeks and shard.number


def _share_of_shard(shards: Sequence[Shard]) -> float:
    """Return the stimulus time that the shards cover, as a share of a full shard."""
    seconds = {(shard.source, shard.number): shard.seconds for shard in shards}
    return sum(seconds.values()) / SHARD_SECONDS.get(shards[0].extractor.reads or "", 3600.0) if shards else 0.0


def _failure(shards: Sequence[Shard], error: Exception) -> Failure:
    if isinstance(error, BoldcastError):
        return Failure.of("", error)
    kinds = ", ".join(dict.fromkeys(shard.extractor.kind for shard in shards))
    return Failure(str(shards[0].source), f"{kinds} failed with {describe(error)}", "error")


def _group(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
