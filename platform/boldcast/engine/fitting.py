"""Fits on Ray: closed-form ones as tasks, and all the others on the workers of one trainer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import ray

from boldcast import storage
from boldcast.devices import worker_device
from boldcast.engine.cluster import Capacity
from boldcast.errors import WorkFailed
from boldcast.job.plan import Fit
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import is_finished

RETRIES = 2
TASKS_PER_WORKER = 4  # enough to even out their lengths; within a task, features are read once
POLL_EVERY = 0.3


def fit_all(fits: Sequence[Fit], capacity: Capacity, advance: Callable[[float], None]) -> list[str]:
    """Returns what failed."""
    with _watching(fits, advance):
        failures = _solve([fit for fit in fits if fit.model.is_closed_form], capacity)
        return failures + _train([fit for fit in fits if not fit.model.is_closed_form], capacity)


def _work(fits: Sequence[Fit], threads: int, has_gpu: bool) -> list[str]:
    return run_fits(fits, worker_device(threads, has_gpu))


def _solve(fits: Sequence[Fit], capacity: Capacity) -> list[str]:
    designs: dict[str, list[Fit]] = {}
    for fit in fits:
        designs.setdefault(fit.design_key, []).append(fit)
    if not designs:
        return []
    workers = min(len(designs), capacity.gpus or capacity.cpus)
    threads, has_gpu = capacity.threads_each(workers), bool(capacity.gpus)
    groups, count = list(designs.values()), min(len(designs), TASKS_PER_WORKER * workers)
    shares = [groups[n * len(groups) // count : (n + 1) * len(groups) // count] for n in range(count)]
    task = ray.remote(num_cpus=threads, num_gpus=int(has_gpu), max_retries=RETRIES)(_work)
    running: list[ray.ObjectRef] = []
    for share in shares:
        if len(running) >= workers:  # `resources` may grant less than the cluster has
            ray.wait(running, num_returns=len(running) - workers + 1)
        running.append(task.remote([fit for group in share for fit in group], threads, has_gpu))
    return [failure for failures in ray.get(running) for failure in failures]


def _train(fits: Sequence[Fit], capacity: Capacity) -> list[str]:
    """A trainer takes seconds to start, so each of its workers runs a share of the fits."""
    if not fits:
        return []
    from ray import train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    workers = min(len(fits), capacity.gpus or capacity.cpus)
    threads, has_gpu = capacity.threads_each(workers), bool(capacity.gpus)
    shares = [ray.put(fits[rank::workers]) for rank in range(workers)]
    with storage.shared_scratch() as scratch:

        def loop() -> None:
            rank = train.get_context().get_world_rank()
            storage.write_json(scratch / f"{rank}.json", _work(ray.get(shares[rank]), threads, has_gpu))

        # The workers share no gradients, so they need no process group, and torch opens no port for one.
        trainer = DataParallelTrainer(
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
