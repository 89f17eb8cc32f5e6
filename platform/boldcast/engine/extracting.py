"""Extraction on Ray Data: CPU tasks decode, and one pool of actors holds every model."""

import gc
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data

from boldcast import monitoring
from boldcast.engine.attempts import Attempts, fresh_attempts, gave_up
from boldcast.engine.cluster import Capacity
from boldcast.features.extraction import Load, Models, Reading, decode

RETRIES = 50  # a backstop; `Attempts` gives up on a bad input long before
MEMORY_PER_WEIGHT_BYTE = 3  # float32 weights, their converted copy, and the activations
WORKER_BYTES = 2**30
QUEUE_BYTES_PER_CPU = 2**27  # decoded frames waiting for a model, so that memory does not grow with a film's length
DECODING_SHARE = 0.25  # of each core; a pool that reserved them all would leave no room to decode, and hang


def extract(
    tasks: Sequence[list[Reading]], weight_bytes: int, capacity: Capacity, advance: Callable[[float], None]
) -> list[str]:
    """Write the tasks' shards. `advance` gets the seconds of stimulus done. Returns what failed."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # each load goes on alone, as soon as it is decoded
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        capacity.cpus, capacity.gpus or None, QUEUE_BYTES_PER_CPU * capacity.cpus
    )
    loads = len(
        {(shard.source, shard.extractor.reads, shard.number) for shard in _shards(tasks) if shard.extractor.has_model}
    )
    with ray.data.DataContext.current(context), fresh_attempts() as attempts:
        dataset: Any = ray.data.from_items(
            [{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks)
        )
        dataset = dataset.flat_map(
            _decode, fn_args=(attempts,), num_cpus=DECODING_SHARE if loads else 1, max_retries=RETRIES
        )
        if loads:
            actors = _pool_size(loads, weight_bytes, capacity)
            threads = 1 if capacity.gpus else capacity.threads_each(actors)
            dataset = dataset.map(
                _ModelWorker,
                fn_constructor_args=(threads, bool(capacity.gpus), attempts),
                compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
                num_cpus=threads * (1 - DECODING_SHARE),
                num_gpus=int(bool(capacity.gpus)),
                max_task_retries=RETRIES,
            )
        failures: list[str] = []
        try:
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
                for row in batch.to_pylist():
                    advance(row["seconds"])
                    monitoring.STIMULUS_SECONDS.inc(0 if row["failures"] else row["seconds"])
                    failures += filter(None, row["failures"].split("\0"))
        finally:
            del dataset
            gc.collect()  # until then a failed pool keeps its CPUs
    return failures


def seconds_of(tasks: Sequence[list[Reading]]) -> float:
    return sum(shard.seconds for shard in _shards(tasks))


def _shards(tasks: Sequence[list[Reading]]) -> Reading:
    return [shard for task in tasks for reading in task for shard in reading]


def _pool_size(loads: int, weight_bytes: int, capacity: Capacity) -> int:
    """One actor for each GPU. On CPUs, single-threaded actors are the fastest, as far as memory allows."""
    fitting = capacity.memory_bytes // (MEMORY_PER_WEIGHT_BYTE * weight_bytes + WORKER_BYTES)
    return max(1, min(loads, capacity.gpus or min(capacity.cpus, fitting)))


def _row(load: Load | None, seconds: float, failures: list[str]) -> dict[str, Any]:
    return {"load": pickle.dumps(load, protocol=5), "seconds": seconds, "failures": "\0".join(failures)}


def _decode(row: dict[str, Any], attempts: Attempts) -> Iterator[dict[str, Any]]:
    task: list[Reading] = pickle.loads(row["task"])
    failures: list[str] = []

    def readings() -> Iterator[Reading]:
        for reading in task:
            if attempts.is_hopeless(work := f"decode {reading[0].path}"):
                failures.append(gave_up(reading[0].source))
                continue
            with attempts.running(work):
                yield reading

    left = seconds_of([task])
    for load in decode(readings(), failures.append):
        seconds = sum(shard.seconds for shard, _ in load)
        left -= seconds
        yield _row(load, seconds, [])
    if failures or left > 1e-6:
        yield _row(None, left, failures)


class _ModelWorker:
    def __init__(self, threads: int, has_gpu: bool, attempts: Attempts) -> None:
        from boldcast.devices import worker_device

        self.models = Models(worker_device(threads, has_gpu))
        self.attempts = attempts

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        failures = [row["failures"]]
        if load := pickle.loads(row["load"]):
            self._run(load, failures)
        return _row(None, row["seconds"], failures)

    def _run(self, load: Load, failures: list[str]) -> None:
        work = " ".join(str(shard.path) for shard, _ in load)
        if len(load) > 1 and self.attempts.crashes(work):
            for item in load:  # one by one, to find the culprit
                self._run([item], failures)
        elif self.attempts.is_hopeless(work):
            failures.append(gave_up(load[0][0].source))
        else:
            with self.attempts.running(work):
                self.models.run(load, failures.append)
