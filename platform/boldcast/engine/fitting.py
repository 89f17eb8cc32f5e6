"""Fits on Ray: closed-form ones as tasks, and all the others on the workers of one trainer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
import torch

from boldcast import storage
from boldcast.devices import worker_device
from boldcast.engine.cluster import Capacity
from boldcast.errors import InputError, WorkFailed
from boldcast.job.fit import Fit
from boldcast.pipeline.analyses import Analysis, run_analyses
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import is_finished

RETRIES = 2
TASKS_PER_WORKER = 4  # enough to even out their lengths; within a task, features are read once
POLL_EVERY = 0.3

Runner = Callable[[Sequence[Any], torch.device], list[str]]  # returns what failed


def fit_all(
    fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int, advance: Callable[[float], None]
) -> list[str]:
    """Returns what failed."""
    if workers_per_fit > (capacity.gpus or capacity.cpus):
        have = f"{capacity.gpus} GPUs" if capacity.gpus else f"{capacity.cpus} CPUs"
        raise InputError(f"resources.workers_per_fit: {workers_per_fit} is more than the {have} there are; lower it")
    with _watching(fits, advance):
        failures = _solve([fit for fit in fits if fit.model.is_closed_form and not fit.members], capacity)
        failures += _train([fit for fit in fits if not fit.model.is_closed_form], capacity, workers_per_fit)
        return failures + _solve([fit for fit in fits if fit.members], capacity)


def analyse_all(analyses: Sequence[Analysis], capacity: Capacity) -> list[str]:
    return _as_tasks(run_analyses, [[analysis] for analysis in analyses], capacity)


def _work(run: Runner, items: Sequence[Any], threads: int, has_gpu: bool) -> list[str]:
    return run(items, worker_device(threads, has_gpu))


def _solve(fits: Sequence[Fit], capacity: Capacity) -> list[str]:
    designs: dict[str, list[Fit]] = {}
    for fit in fits:
        designs.setdefault(fit.design_key, []).append(fit)
    return _as_tasks(run_fits, list(designs.values()), capacity)


def _as_tasks(run: Runner, groups: Sequence[Sequence[Any]], capacity: Capacity) -> list[str]:
    """A group stays within one task."""
    if not groups:
        return []
    workers = min(len(groups), capacity.gpus or capacity.cpus)
    threads, has_gpu = capacity.threads_each(workers), bool(capacity.gpus)
    count = min(len(groups), TASKS_PER_WORKER * workers)
    task = ray.remote(num_cpus=threads, num_gpus=int(has_gpu), max_retries=RETRIES)(_work)
    running: list[ray.ObjectRef] = []
    for n in range(count):
        if len(running) >= workers:  # `resources` may grant less than the cluster has
            ray.wait(running, num_returns=len(running) - workers + 1)
        share = groups[n * len(groups) // count : (n + 1) * len(groups) // count]
        running.append(task.remote(run, [item for group in share for item in group], threads, has_gpu))
    return [failure for failures in ray.get(running) for failure in failures]


def _train(fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int) -> list[str]:
    """A trainer takes seconds to start, so one runs all the fits: a share on each worker, or each on all of them."""
    if not fits:
        return []
    from ray import train
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    is_team = workers_per_fit > 1
    workers = workers_per_fit if is_team else min(len(fits), capacity.gpus or capacity.cpus)
    threads, has_gpu = capacity.threads_each(workers), bool(capacity.gpus)
    shares = [ray.put(fits)] * workers if is_team else [ray.put(fits[rank::workers]) for rank in range(workers)]
    with storage.shared_scratch() as scratch:

        def loop() -> None:
            rank = train.get_context().get_world_rank()
            storage.write_json(scratch / f"{rank}.json", _work(run_fits, ray.get(shares[rank]), threads, has_gpu))

        # Workers that share no gradients need no process group, and so torch opens no port for one.
        trainer = (TorchTrainer if is_team else DataParallelTrainer)(
            loop,
            scaling_config=train.ScalingConfig(
                num_workers=workers, use_gpu=has_gpu, resources_per_worker={"CPU": threads}
            ),
            run_config=train.RunConfig("fits", str(scratch), failure_config=train.FailureConfig(max_failures=RETRIES)),
        )
        try:
            trainer.fit()
        except train.TrainingFailedError as error:
            raise WorkFailed(f"a training worker kept dying; finished fits are kept. {error}") from error
        return [failure for rank in range(workers) for failure in storage.read_json(scratch / f"{rank}.json")]


@contextmanager
def _watching(fits: Sequence[Fit], advance: Callable[[float], None]) -> Iterator[None]:
    """Report fits as their manifests appear."""
    over = threading.Event()

    def watch() -> None:
        waiting, is_last = list(fits), False
        while not is_last:
            is_last = over.wait(POLL_EVERY * (1 + len(waiting) / 500))
            still = [fit for fit in waiting if not is_finished(fit)]
            advance(len(waiting) - len(still))
            waiting = still

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
