"""Trained fits on Ray Train. A trainer takes seconds to start, so one runs all the fits."""

from collections.abc import Sequence
from functools import partial

import ray
from ray import train
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.torch.torch_trainer import TorchTrainer

from boldcast import storage
from boldcast.engine.attempts import MOST_CRASHES, gave_up
from boldcast.engine.capacity import Capacity, nodes_lost
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.grant import Grant
from boldcast.engine.process_group import WithoutProcessGroup, process_group
from boldcast.engine.tasks import as_tasks
from boldcast.engine.trainer import run_trainer
from boldcast.errors import WorkFailed
from boldcast.job.fit import Fit
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import is_finished

FITS_AT_ONCE = 8  # these read their features once, and a full disk is noticed after them


def train_all(fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int) -> list[str]:
    """Returns what failed."""
    if workers_per_fit > 1:
        return _train_together(fits, capacity, workers_per_fit)
    # A trainer needs all its workers at once, and starts more slowly than a few small fits end.
    is_brief = len(fits) <= capacity.workers and all(fit.cohort.amount.is_small for fit in fits)
    failures = None if capacity.is_busy or is_brief else _train_apart(fits, capacity)
    if failures is not None:
        return failures
    # It also ends all its workers when one dies. Tasks take whatever room there is, and show which fit is to blame.
    return as_tasks(run_fits, [[fit] for fit in fits if not is_finished(fit)], capacity)


def _train_apart(fits: Sequence[Fit], capacity: Capacity) -> list[str] | None:
    """Each worker takes a share of the fits. None if the trainer ended early."""
    workers = min(len(fits), capacity.workers)
    grant = Grant.each_of(workers, capacity)
    shares = [ray.put(fits[rank::workers]) for rank in range(workers)]
    with storage.shared_scratch() as scratch:

        def loop() -> None:
            rank, failures = train.get_context().get_world_rank(), []
            share = ray.get(shares[rank])
            for first in range(0, len(share), FITS_AT_ONCE):
                failures += grant.run(run_fits, share[first : first + FITS_AT_ONCE])
                stop_if_disk_is_full(failures)
            storage.write_json(scratch / f"{rank}.json", failures)

        # Workers that share no gradients need no process group, and so torch opens no port for one.
        if run_trainer(DataParallelTrainer, loop, workers, grant, scratch):
            return None
        return [failure for rank in range(workers) for failure in storage.read_json(scratch / f"{rank}.json")]


def _train_together(fits: Sequence[Fit], capacity: Capacity, workers: int) -> list[str]:
    """Each fit runs on all the workers."""
    failures: list[str] = []
    waiting, crashes = list(fits), 0
    while waiting:
        if (left := capacity.remaining()).workers < workers:
            raise nodes_lost(capacity.lost_nodes())
        if not (error := _run_team(waiting, workers, Grant.each_of(workers, left))):
            break
        if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
            continue  # the cluster has the room, but others hold it or it is still starting
        if not (still := [fit for fit in waiting if not is_finished(fit)]):
            break
        crashes = crashes + 1 if still[0] is waiting[0] else 1
        waiting = still
        if crashes == MOST_CRASHES:
            culprit, crashes = waiting.pop(0), 0
            causes = list(getattr(error, "worker_failures", {}).values())
            is_reported = causes and all(isinstance(cause, WorkFailed) for cause in causes)
            failures.append(causes[0].problems[0] if is_reported else gave_up(culprit))
    return failures


def _run_team(fits: Sequence[Fit], workers: int, grant: Grant) -> Exception | None:
    stored = ray.put(fits)

    def loop() -> None:
        with process_group(grant.has_gpu):
            for fit in ray.get(stored):
                # A worker that went on alone would average its gradients with those of another fit.
                if failures := grant.run(run_fits, [fit]):
                    raise WorkFailed(*failures)

    with storage.shared_scratch() as scratch:
        return run_trainer(partial(TorchTrainer, torch_config=WithoutProcessGroup()), loop, workers, grant, scratch)
