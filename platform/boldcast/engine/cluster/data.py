"""Extraction on Ray Data: CPU tasks decode, and a pool of actors runs one model at a time."""

import gc
import pickle
import queue
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import ray.data

from boldcast.engine.cluster.attempts import RETRIES, Attempts
from boldcast.engine.cluster.blocks import from_block
from boldcast.engine.cluster.capacity import Capacity
from boldcast.engine.cluster.data_workers import ModelWorker, decode_task, unloadable_models
from boldcast.engine.cluster.internals import stopper_of
from boldcast.engine.cluster.pool import Pool, size_pool
from boldcast.engine.cluster.supervisor import POLL_SECONDS, Supervisor
from boldcast.engine.cluster.video_decoders import OWN_PROCESSES, VideoDecoders
from boldcast.engine.cluster.worker_resources import WorkerResources
from boldcast.errors import InputError, Problems, WorkFailed
from boldcast.features.extraction import Load, Task, by_model, extractors_of, model_of, still_missing

ONE_ROW: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow", "zero_copy_batch": True}


def extract(
    tasks: Sequence[Task],
    weight_bytes: Mapping[str, int],
    capacity: Capacity,
    supervisor: Supervisor,
    on_done: Callable[[Load], None],
) -> None:
    """Write the tasks' shards. `weight_bytes` is by `weights_key`, and `on_done` gets each load once it is written.

    On GPUs each model has a pool of its own size, one after another. On CPUs one pool takes the models in turn, since
    the imports of a new one would take cores from the work.
    """
    stages, problems = by_model(tasks) if capacity.gpus else [tasks], Problems()
    for stage in stages:
        with problems.collect("features"):
            size_pool(stage, weight_bytes, capacity)
    problems.raise_any()
    for stage in stages:
        _run(stage, weight_bytes, capacity, supervisor, on_done)
        on_done(Load(0.0, failures=unloadable_models(_models_of(stage), Attempts(supervisor.ledger))))


def _run(
    tasks: Sequence[Task],
    weight_bytes: Mapping[str, int],
    capacity: Capacity,
    supervisor: Supervisor,
    on_done: Callable[[Load], None],
) -> None:
    while tasks:
        whole, capacity = capacity, capacity.remaining()
        try:
            pool = size_pool(tasks, weight_bytes, capacity)
        except InputError as error:  # it did fit when the job began
            raise WorkFailed(*error.problems, *whole.losses().problems) from None
        with closing(_loads(_dataset(tasks, pool, capacity, supervisor), capacity, supervisor)) as loads:
            for load in loads:
                on_done(load)
        gc.collect()  # until then a failed pool keeps its CPUs
        if not capacity.has_shrunk():
            return
        # A pool would wait for room for the actors that it has lost, so a smaller one takes over what is left.
        ray.get(supervisor.ledger.restart.remote([node.id for node in capacity.lost_nodes()]))
        tasks = still_missing(tasks)


def _models_of(tasks: Sequence[Task]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(model_of, tasks))))


def _loads(dataset: Any, capacity: Capacity, supervisor: Supervisor) -> Generator[Load]:
    """The workers' reports, until all the work is done or a node or a GPU is lost."""
    stop = stopper_of(dataset)
    batches: queue.SimpleQueue = queue.SimpleQueue()

    def read() -> None:
        try:
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
                batches.put([from_block(batch.slice(row, 1)) for row in range(len(batch))])
            batches.put(None)
        except BaseException as error:
            batches.put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            try:
                batch = batches.get(timeout=POLL_SECONDS)
            except queue.Empty:
                supervisor.check()
                batch = None if capacity.has_shrunk() else []
            if batch is None or (isinstance(batch, BaseException) and capacity.has_shrunk()):
                return
            if isinstance(batch, BaseException):
                raise batch
            yield from batch
    finally:
        stop()
        reader.join(1)


def _dataset(tasks: Sequence[Task], pool: Pool, capacity: Capacity, supervisor: Supervisor) -> Any:
    """Only one of the two stages reserves cores, so neither can leave the other without room, and hang."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # each load goes on alone, as soon as it is decoded
    context.execution_options.preserve_order = len(_models_of(tasks)) > 1  # or the models' loads would alternate
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        capacity.cpus, capacity.gpus or None, pool.queue_bytes
    )
    resources = WorkerResources.each_of(max(1, pool.actors * max(1, pool.gpus_each)), capacity, supervisor.store)
    attempts, extractors = Attempts(supervisor.ledger), extractors_of(tasks)
    models_reserve = bool(pool.actors) and not pool.gpus_each
    sees_video = any(each.has_model and each.reads == "video" for each in extractors)
    decoders = VideoDecoders() if pool.gpus_each and sees_video else None
    with ray.data.DataContext.current(context):
        dataset: Any = ray.data.from_items(
            [{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks)
        )
        dataset = dataset.map_batches(
            decode_task,
            fn_args=(resources, attempts, pool.load_shards, decoders),
            compute=ray.data.TaskPoolStrategy(size=capacity.cpus),
            num_cpus=0 if models_reserve else 1,
            label_selector=_decoding_nodes(capacity, bool(pool.gpus_each)),
            max_retries=RETRIES,
            runtime_env=OWN_PROCESSES if decoders else None,
            **ONE_ROW,
        )
        if not pool.actors:
            return dataset
        # A user's own class may write to its clip.
        copies_clips = any(each.has_model and not each.is_builtin for each in extractors)
        return dataset.map_batches(
            ModelWorker,
            fn_constructor_args=(resources, attempts, decoders, copies_clips),
            compute=ray.data.ActorPoolStrategy(
                size=pool.actors,
                max_tasks_in_flight_per_actor=pool.loads_each,
                max_concurrent_calls_per_actor=pool.loads_each if pool.gpus_each else 1,
                enable_true_multi_threading=True,
            ),
            num_cpus=resources.threads if models_reserve else 0,
            num_gpus=pool.gpus_each,
            memory=pool.reserved_bytes or None,
            max_task_retries=RETRIES,
            **ONE_ROW,
        )


def _decoding_nodes(capacity: Capacity, uses_gpus: bool) -> dict[str, str]:
    """Never a head without CPUs. Nor the GPU nodes, if the others have as many cores as those could spare."""
    barred = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) < 1]
    others = sum(node.cpus for node in capacity.nodes if not node.gpus)
    if uses_gpus and others >= max(1, sum(node.cpus - node.gpus for node in capacity.model_nodes)):
        barred += [node.id for node in capacity.model_nodes if node.id]
    return {"ray.io/node-id": f"!in({','.join(barred)})"} if barred else {}
