"""Trained fits on Ray Train. A trainer takes seconds to start, so one runs all the fits."""

from collections.abc import Callable, Sequence
from pathlib import Path

import ray
from ray import train
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.torch.torch_trainer import TorchTrainer

from boldcast import storage
from boldcast.engine.attempts import MOST_CRASHES, gave_up
from boldcast.engine.capacity import Capacity, nodes_lost
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.grant import Grant
from boldcast.engine.tasks import as_tasks
from boldcast.errors import WorkFailed
from boldcast.job.fit import Fit
from boldcast.pipeline.fitting import run_fits
from boldcast.pipeline.outcome import is_finished

FITS_AT_ONCE = 8  # these read their features once, and a full disk is noticed after them
NO_RETRIES: dict = {"max_failures": 0, "controller_failure_limit": 0, "max_preemption_failures": 0}


def train_apart(fits: Sequence[Fit], capacity: Capacity) -> list[str]:
    """Each worker takes a share of the fits. Returns what failed."""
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
        if not capacity.is_busy and not _run_trainer(DataParallelTrainer, loop, workers, grant, scratch):
            return [failure for rank in range(workers) for failure in storage.read_json(scratch / f"{rank}.json")]
    # A trainer needs all its workers at once, and ends them all when one dies. Tasks take whatever room there is,
    # and show which fit is to blame.
    return as_tasks(run_fits, [[fit] for fit in fits if not is_finished(fit)], capacity)


def train_together(fits: Sequence[Fit], capacity: Capacity, workers: int) -> list[str]:
    """Each fit runs on all the workers. Returns what failed."""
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
        for fit in ray.get(stored):
            # A worker that went on alone would average its gradients with those of another fit.
            if failures := grant.run(run_fits, [fit]):
                raise WorkFailed(*failures)

    with storage.shared_scratch() as scratch:
        return _run_trainer(TorchTrainer, loop, workers, grant, scratch)


def _run_trainer(
    kind: type[DataParallelTrainer], loop: Callable[[], None], workers: int, grant: Grant, scratch: Path
) -> Exception | None:
    """Returns the error that ended the trainer early, if one did."""
    no_retries = train.FailureConfig(**NO_RETRIES)
    trainer = kind(
        loop,
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=grant.has_gpu, resources_per_worker={"CPU": grant.threads}
        ),
        run_config=train.RunConfig("fits", str(scratch), failure_config=no_retries),
    )
    # Ray would take over Ctrl-C here, and answer it by ending the process with success.
    controllers: list = []
    trainer._register_sigint_handler = controllers.append  # type: ignore[method-assign, assignment]
    try:
        trainer.fit()
    except KeyboardInterrupt:
        for controller in controllers:
            ray.kill(controller)  # its workers end with it
        raise
    except (train.TrainingFailedError, ray.exceptions.RayActorError) as error:
        stop_if_disk_is_full([str(error)])
        return error
    return None
