"""Extraction on Ray Data: CPU tasks decode, and one pool of actors holds every model."""

import gc
import pickle
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import ray.data

from boldcast.engine.cluster.attempts import RETRIES, Attempts
from boldcast.engine.cluster.capacity import Capacity
from boldcast.engine.cluster.data_workers import ModelWorker, decode_task
from boldcast.engine.cluster.internals import stopper_of
from boldcast.engine.cluster.supervisor import POLL_SECONDS, Supervisor
from boldcast.engine.cluster.worker_resources import WorkerResources
from boldcast.errors import InputError
from boldcast.features.extraction import Reading, full_loads, still_missing
from boldcast.work import Failure

MEMORY_PER_WEIGHT_BYTE = 3  # float32 weights, their converted copy, and the activations
WORKER_BYTES = 2**30
QUEUE_BYTES_PER_CPU = 2**27  # decoded frames waiting for a model, so that memory does not grow with a film's length


def extract(
    tasks: Sequence[list[Reading]],
    weight_bytes: int,
    capacity: Capacity,
    supervisor: Supervisor,
    on_done: Callable[[float, list[Failure]], None],
) -> None:
    """Write the tasks' shards. `on_done` gets the seconds of stimulus in each load, and its failures."""
    while tasks:
        capacity = capacity.remaining()
        with closing(_rows(_dataset(tasks, weight_bytes, capacity, supervisor), capacity, supervisor)) as rows:
            for row in rows:
                on_done(row["seconds"], pickle.loads(row["failures"]))
        gc.collect()  # until then a failed pool keeps its CPUs
        if not (lost := capacity.lost_nodes()):
            return
        # A pool would wait for room for the actors of a lost node, so a smaller one takes over what is left.
        ray.get(supervisor.ledger.restart.remote([node.id for node in lost]))
        tasks = still_missing(tasks)


def _rows(dataset: Any, capacity: Capacity, supervisor: Supervisor) -> Generator[dict[str, Any], None, None]:
    """The workers' reports, until all the work is done or a node is lost."""
    stop = stopper_of(dataset)
    batches: queue.SimpleQueue = queue.SimpleQueue()

    def read() -> None:
        try:
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
                batches.put(batch.to_pylist())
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
                batch = None if capacity.lost_nodes() else []
            if batch is None or (isinstance(batch, BaseException) and capacity.lost_nodes()):
                return
            if isinstance(batch, BaseException):
                raise batch
            yield from batch
    finally:
        stop()
        reader.join(1)


def _dataset(tasks: Sequence[list[Reading]], weight_bytes: int, capacity: Capacity, supervisor: Supervisor) -> Any:
    """Only one of the two stages reserves cores, so neither can leave the other without room, and hang."""
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # each load goes on alone, as soon as it is decoded
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        capacity.cpus, capacity.gpus or None, QUEUE_BYTES_PER_CPU * capacity.cpus
    )
    loads = full_loads(tasks)
    actors = _pool_size(loads, weight_bytes, capacity) if loads else 0
    resources = WorkerResources.each_of(max(1, actors), capacity, supervisor.store)
    attempts = Attempts(supervisor.ledger)
    models_reserve = bool(actors) and not resources.has_gpu
    with ray.data.DataContext.current(context):
        dataset: Any = ray.data.from_items(
            [{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks)
        )
        dataset = dataset.flat_map(
            decode_task,
            fn_args=(resources, attempts),
            compute=ray.data.TaskPoolStrategy(size=capacity.cpus),
            num_cpus=0 if models_reserve else 1,
            label_selector=_decoding_nodes(capacity, bool(actors) and resources.has_gpu),
            max_retries=RETRIES,
        )
        if not actors:
            return dataset
        # With little to do, the first actor to start must not take the others' share.
        return dataset.map(
            ModelWorker,
            fn_constructor_args=(resources, attempts),
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1 + (loads > 2 * actors)),
            num_cpus=resources.threads if models_reserve else 0,
            num_gpus=int(resources.has_gpu),
            max_task_retries=RETRIES,
        )


def _decoding_nodes(capacity: Capacity, uses_gpus: bool) -> dict[str, str]:
    """Never a head without CPUs. Nor the GPU nodes, if the others have as many cores as those could spare."""
    barred = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) < 1]
    others = sum(node.cpus for node in capacity.nodes if not node.gpus)
    if uses_gpus and others >= max(1, sum(node.cpus - node.gpus for node in capacity.model_nodes)):
        barred += [node.id for node in capacity.model_nodes if node.id]
    return {"ray.io/node-id": f"!in({','.join(barred)})"} if barred else {}


def _pool_size(loads: int, weight_bytes: int, capacity: Capacity) -> int:
    """One actor for each GPU. On CPUs, single-threaded actors are the fastest, as far as memory allows."""
    if capacity.gpus:
        return min(loads, capacity.gpus)
    if weight_bytes > (largest := max(node.memory_bytes for node in capacity.nodes)):
        raise InputError(
            f"features: the models' weights take {weight_bytes / 1e9:.1f} GB, but no node has over "
            f"{largest / 1e9:.1f} GB for a worker; choose smaller models, or extract them in separate jobs"
        )
    each = MEMORY_PER_WEIGHT_BYTE * weight_bytes + WORKER_BYTES
    return max(1, min(loads, capacity.cpus, sum(min(node.cpus, node.memory_bytes // each) for node in capacity.nodes)))
