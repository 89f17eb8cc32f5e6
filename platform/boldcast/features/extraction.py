"""The stages of extraction, as plain functions: decode shards, run models on them, and write their rows.

The work is ordered by model, so that a worker loads each once and holds one at a time. A film is therefore decoded
once for each model that sees it, which costs far less than loading a model again for each shard.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

from boldcast.errors import BoldcastError, describe
from boldcast.features.entries import SHARD_SECONDS, Entry, Shard
from boldcast.features.extractor import Extractor
from boldcast.features.layers import share_passes
from boldcast.features.loaded_models import Models
from boldcast.features.overlap import map_behind, read_ahead
from boldcast.features.series import Rows
from boldcast.media.decord_reader import read_frames_forward
from boldcast.media.frames import FrameRequest, Frames
from boldcast.media.sound import Sound, SoundRequest, read_sound
from boldcast.media.video import read_frames
from boldcast.store.home import Store
from boldcast.store.waiting import map_at_once
from boldcast.work import Failure

Reading = list[Shard]  # served by one pass over one file
Task = list[Reading]  # needs one model at most
Decoded = list[tuple[Shard, Any]]  # shards with their clips

FULL = 0.75  # of a task or a load
# A shard of sound is a single input to most models, and a GPU needs many. Loads of pictures are large enough already.
GPU_LOAD_SHARDS, LOAD_BYTES = 16, 2**25


@dataclass(frozen=True)
class UnloadableModel(Failure):
    """A model cannot be loaded, so the shards of its features are left undone."""

    weights_key: str = ""


@dataclass
class Load:
    """Shards that go through a model together, and what has come of them so far."""

    seconds: float  # of stimulus, with those of shards that needed no model or have failed
    clips: Decoded = field(default_factory=list)
    rows: list[tuple[Shard, Rows]] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_tasks(entries: Iterable[Entry]) -> list[Task]:
    """Group the missing shards into tasks, in the order of their models. Short files share a task."""
    missing = {shard.path: shard for shards in map_at_once(Entry.missing_shards, entries) for shard in shards}
    return _as_tasks(share_passes(missing.values()))


def still_missing(tasks: Iterable[Task]) -> list[Task]:
    """Plan the tasks again, without the shards that have been written since."""
    return _as_tasks(shard for shard in shards_of(tasks) if not shard.is_written)


def shards_of(tasks: Iterable[Task]) -> Iterator[Shard]:
    """Yield every shard of these tasks."""
    return (shard for task in tasks for reading in task for shard in reading)


def seconds_of(tasks: Iterable[Task]) -> float:
    """Return the stimulus time that the tasks cover, summed over their features."""
    return sum(shard.seconds for shard in shards_of(tasks))


def extractors_of(tasks: Iterable[Task]) -> list[Extractor]:
    """Return the features of these tasks, each once."""
    found = {id(shard.extractor): shard.extractor for shard in shards_of(tasks)}
    return list({extractor.model_dump_json(): extractor for extractor in found.values()}.values())


def model_of(task: Task) -> str:
    """Return the `weights_key` of the task's model, or a blank if it needs none."""
    return next((shard.extractor.weights_key for shard in shards_of([task]) if shard.extractor.has_model), "")


def by_model(tasks: Sequence[Task]) -> list[list[Task]]:
    """Split planned tasks into those of each model. Those that need none go with the last."""
    with_model = [list(group) for key, group in groupby(tasks, model_of) if key] or [[]]
    with_model[-1] += [task for task in tasks if not model_of(task)]
    return with_model


def full_loads(tasks: Iterable[Task]) -> int:
    """Return about how many workers the models could keep equally busy. Short shards count as part of one."""
    with_models = [shard for shard in shards_of(tasks) if shard.extractor.has_model]
    shares = sum(map(_share_of_shard, _group(with_models, lambda shard: shard.extractor.reads)))
    return max(1, round(shares)) if with_models else 0


def decode(
    readings: Iterable[Reading], fail: Callable[[Failure], None], load_shards: int = 1, gpu: int | None = None
) -> Iterator[Decoded]:
    """Write the shards that need no model, and yield the clips of those that do, about `load_shards` at a time.

    `gpu` is the index of a device whose video decoder may be used.
    """
    waiting: Decoded = []
    for reading in readings:
        try:
            for clips in _clips(reading, gpu):
                for shard, clip in clips:
                    if shard.extractor.has_model:
                        waiting.append((shard, clip))
                    else:
                        shard.write(shard.extractor.compute(None, clip, shard.steps))
                if _is_full(waiting, load_shards):
                    yield waiting
                    waiting = []
        except Exception as error:  # the other files go on
            fail(_failure(reading, error))
    if waiting:
        yield waiting


def decode_loads(
    task: Task,
    unloadable: Container[str],
    load_shards: int = 1,
    gpu: int | None = None,
    attempt: Callable[[Reading, list[Failure]], Iterable[Reading]] = lambda reading, failures: [reading],
) -> Iterator[Load]:
    """Decode a task into loads that account for all of it, leaving out the shards of a model that is `unloadable`.

    `attempt` yields a reading for as long as it is decoded, or else adds a failure.
    """
    left, failures = seconds_of([task]), list[Failure]()
    if model_of(task) in unloadable:
        task = _group((shard for shard in shards_of([task]) if not shard.extractor.has_model), _pass_of)
    readings = (each for reading in task for each in attempt(reading, failures))
    for clips in decode(readings, failures.append, load_shards, gpu):
        left -= (seconds := sum(shard.seconds for shard, _ in clips))
        yield Load(seconds, clips)
    if failures or left > 1e-6:
        yield Load(max(left, 0.0), failures=failures)


def load_model(extractor: Extractor, models: Models) -> UnloadableModel | None:
    """Load the extractor's model, and return the failure if that cannot be done."""
    try:
        models.load(extractor)
    except Exception as error:
        failure = Failure.of(f"the model of {extractor.kind} cannot be loaded", error)
    else:
        return None
    models.recover(f"the loading of the model of {extractor.kind}")
    return UnloadableModel(failure.work, failure.cause, failure.kind, extractor.weights_key)


def compute(clips: Decoded, models: Models, load: Load) -> None:
    """Run a loaded model on these clips of a load, and add the rows, failures and notes to it."""
    for batch in _group(clips, lambda item: item[0].extractor.model_dump_json()):
        shards = [shard for shard, _ in batch]
        extractor = shards[0].extractor
        try:
            model = models.load(extractor)
            results = extractor.compute_many(model, [(clip, shard.steps) for shard, clip in batch])
            load.notes += extractor.notes(model)
            load.rows += list(zip(shards, results, strict=True))
            continue
        except Exception as error:
            failure, lacks_room = _failure(shards, error), models.is_out_of_memory(error)
        # Outside the handler, whose traceback would keep the device's memory.
        models.recover(f"the extraction of {extractor.kind}")
        if lacks_room and models.make_all_room(extractor):
            compute(batch, models, load)
        elif len(batch) == 1:
            load.failures.append(failure)
        else:
            for item in batch:  # one bad file must not take its batch with it
                compute([item], models, load)


def write(load: Load) -> Load:
    """Write the load's rows, and return its account without the arrays."""
    failures = list(load.failures)
    for shard, rows in load.rows:
        try:
            shard.write(rows)
        except Exception as error:
            failures.append(_failure([shard], error))
    return Load(load.seconds, failures=failures, notes=load.notes)


def extract_tasks(tasks: Iterable[Task], models: Models | None) -> Iterator[Load]:
    """Do the tasks in this process, and yield each load once it is written. `models` is None if they need none.

    Beside a GPU, other threads decode the next load and write the last one.
    """
    unloadable: set[str] = set()

    def computed(load: Load) -> Load:
        if models and load.clips and (extractor := load.clips[0][0].extractor).weights_key not in unloadable:
            if failure := load_model(extractor, models):
                unloadable.add(failure.weights_key)
                load.failures.append(failure)
            else:
                compute(load.clips, models, load)
        load.clips = []
        return load

    if models and models.device.type == "cuda":
        gpu = models.device.index or 0
        loads = (load for task in tasks for load in decode_loads(task, unloadable, GPU_LOAD_SHARDS, gpu))
        return map_behind(write, map(computed, read_ahead(loads)))
    return (write(computed(load)) for task in tasks for load in decode_loads(task, unloadable))


def extract_here(entries: Sequence[Entry], models: Models, store: Store) -> list[Failure]:
    """Fill the entries in this process, and return what failed."""
    failures: list[Failure] = []
    missing = [entry for entry in entries if not entry.is_complete]
    with store.lease(entry.key for entry in missing):
        for load in extract_tasks(plan_tasks(missing), models):
            failures += load.failures
            models.tell(load.notes)
        for entry in missing:
            entry.merge()
    return failures


def _as_tasks(shards: Iterable[Shard]) -> list[Task]:
    """Shards that need no model are served by the first model's pass over their file, if there is one."""
    of_model: dict[str, dict[Hashable, Reading]] = defaultdict(lambda: defaultdict(list))
    first_model: dict[Hashable, str] = {}
    keys: dict[int, str] = {}
    for shard in sorted(shards, key=lambda shard: not shard.extractor.has_model):
        extractor, place = shard.extractor, _pass_of(shard)
        if extractor.has_model:
            key = keys[id(extractor)] = keys.get(id(extractor)) or extractor.weights_key
            first_model.setdefault(place, key)
        else:
            key = first_model.get(place, "")
        of_model[key][place].append(shard)
    tasks: list[Task] = []
    for readings in of_model.values():
        for of_one_track in _group(readings.values(), lambda reading: reading[0].extractor.reads):
            filled = 1.0
            for reading in of_one_track:
                if filled >= FULL:
                    tasks.append([])
                    filled = 0.0
                tasks[-1].append(reading)
                filled += _share_of_shard(reading)
    return tasks


def _is_full(clips: Decoded, load_shards: int) -> bool:
    arrays = [clip.pixels for _, clip in clips if isinstance(clip, Frames)]
    arrays += [clip.samples for _, clip in clips if isinstance(clip, Sound)]
    share = _share_of_shard([shard for shard, _ in clips])
    return share >= FULL * load_shards or (share >= FULL and sum(array.nbytes for array in arrays) >= LOAD_BYTES)


def _clips(reading: Reading, gpu: int | None) -> Iterator[Decoded]:
    source, reads = reading[0].source, reading[0].extractor.reads
    rounds = sorted(_group(reading, lambda shard: shard.number), key=lambda shards: shards[0].number)
    clips: Any
    if reads in ("video", "audio"):
        requests = [[shard.extractor.request(shard.steps) for shard in shards] for shards in rounds]
        if reading[0].extractor.reader == "decord":
            clips = read_frames_forward(source, cast(list[list[FrameRequest]], requests))
        elif reads == "video":
            clips = [read_frames(source, cast(list[FrameRequest], requests[0]), reading[0].repairs, gpu)]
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
    return shard.source, shard.extractor.reads, shard.extractor.reader, seeks and shard.number


def _share_of_shard(shards: Sequence[Shard]) -> float:
    """Return the stimulus time that the shards cover, as a share of a full shard."""
    seconds = {(shard.source, shard.number): shard.seconds for shard in shards}
    return sum(seconds.values()) / SHARD_SECONDS.get(shards[0].extractor.reads or "", 3600.0) if shards else 0.0


def _failure(shards: Sequence[Shard], error: Exception) -> Failure:
    if isinstance(error, BoldcastError):
        return Failure.of("", error)
    kinds = ", ".join(dict.fromkeys(shard.extractor.kind for shard in shards))
    return Failure(str(shards[0].source), f"{kinds} failed with {describe(error)}", "error")


def _group[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
