"""Trained fits on Ray Train. One trainer's workers form groups, and each group takes one fit at a time from the queue.

A fit that runs alone is a group of one. The trainer's controller imports this module, so it does not import torch.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from boldcast.engine.cluster.attempts import Attempts
from boldcast.engine.cluster.capacity import Capacity
from boldcast.engine.cluster.save_requests import DriversRequests, saving_on_sigterm
from boldcast.engine.cluster.supervisor import POLL_SECONDS, Supervisor
from boldcast.engine.cluster.worker_resources import WorkerResources
from boldcast.engine.interrupts import handlers_restored
from boldcast.errors import WorkFailed
from boldcast.work import Failure, Work, run_batch

MOST_VAIN_STARTS = 3  # in a row that had room, finished nothing and found no fit or GPU to blame
NOTICE_SECONDS = 3.0  # for the trainer to notice a dead worker, whose peers fail too
NO_RETRIES: dict[str, Any] = {"max_failures": 0, "controller_failure_limit": 0}


def run_trainers(work: Sequence[Work], group_size: int, capacity: Capacity, supervisor: Supervisor) -> None:
    """Return when every fit has been reported.

    A trainer ends all its workers when one dies. The next is sized to the nodes that are left, which Ray Train's own
    retry would not do, and its fits resume from their checkpoints.
    """
    stored, _ = supervisor.queue(work)
    room = max(capacity, capacity.free_now(), key=lambda each: each.places(1))  # others may have left since
    starts, vain_starts = 0, 0
    while unreported := len(supervisor.waiting):
        if (left := capacity.remaining()).workers < group_size:
            raise capacity.losses()
        room = room.remaining()
        workers = trainer_size(unreported, group_size, left, room)
        resources = WorkerResources.each_of(workers, room, supervisor.store)
        gpu_faults = capacity.gpu_faults()
        error = _fit(_Loop(stored, supervisor.ledger, resources, group_size, starts := starts + 1), workers, supervisor)
        supervisor.check()
        dead = error.worker_failures if isinstance(error, train.WorkerGroupError) else {}
        is_blamed = ray.get(supervisor.ledger.restart.remote({rank // group_size for rank in dead}))
        is_blamed, had_room = is_blamed or capacity.gpu_faults() > gpu_faults, True
        if isinstance(error, train.ControllerError):  # it could not start: others hold the room, or nodes are to come
            free = left.free_now()
            had_room, room = free.places(resources.threads) >= workers, free if free.places(1) >= group_size else left
        is_vain = had_room and not is_blamed and len(supervisor.waiting) == unreported
        if (vain_starts := (vain_starts + 1) * is_vain) == MOST_VAIN_STARTS:
            raise WorkFailed("the trainer's workers keep dying; finished fits are kept, and --verbose shows Ray's logs")


def trainer_size(fits: int, group_size: int, capacity: Capacity, room: Capacity) -> int:
    """The workers of as many groups as the job may use and has room and fits for. With no room, one group waits."""
    return group_size * max(1, min(fits, min(capacity.workers, room.places(1)) // group_size))


def _fit(loop: _Loop, workers: int, supervisor: Supervisor) -> Exception | None:
    """Run one trainer, and return the error that ended it early."""
    with (
        supervisor.store.scratch() as scratch,
        handlers_restored(),
        _listening(supervisor),
        saving_on_sigterm(supervisor.ledger),
    ):
        trainer = DataParallelTrainer(
            loop.run,
            backend_config=_SharedGpusConfig() if loop.group_size > 1 else None,
            scaling_config=train.ScalingConfig(
                num_workers=workers,
                use_gpu=loop.resources.has_gpu,
                resources_per_worker={"CPU": loop.resources.threads},
            ),
            run_config=train.RunConfig("fits", str(scratch), failure_config=train.FailureConfig(**NO_RETRIES)),
        )
        try:
            trainer.fit()
        except SystemExit:  # how Ray Train answers Ctrl-C, once it has ended its workers
            raise KeyboardInterrupt from None
        except (train.TrainingFailedError, ray.exceptions.RayActorError) as error:
            return error
    return None


@contextmanager
def _listening(supervisor: Supervisor) -> Iterator[None]:
    is_over = threading.Event()

    def listen() -> None:
        with suppress(ray.exceptions.RayError):  # the driver meets it too
            while not is_over.wait(POLL_SECONDS):
                supervisor.listen()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield
    finally:
        is_over.set()
        listener.join(NOTICE_SECONDS)


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the GPUs of the node's other workers


class _SharedGpusConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


@dataclass(frozen=True)
class _Loop:
    """What each worker of a trainer does."""

    work: ray.ObjectRef
    ledger: Any
    resources: WorkerResources
    group_size: int
    start: int  # the trainer's number, so that no group meets at the address of an earlier one

    def run(self) -> None:
        from boldcast.engine.cluster.process_group import choose_own_gpu, process_group

        slot, rank = divmod(train.get_context().get_world_rank(), self.group_size)
        attempts = Attempts(self.ledger, slot)
        with self.resources.guarded(attempts):
            if self.resources.has_gpu and self.group_size > 1:
                choose_own_gpu()
            worker, work = self.resources.enter(), ray.get(self.work)
            worker.rank, worker.group_size = rank, self.group_size
            worker.save_requests = DriversRequests(self.ledger)
            if rank == 0:
                worker.on_epoch = lambda epoch: self.ledger.post.remote(epoch._replace(curve=epoch.curve[-1:]))
            with process_group(worker, attempts, (self.start, slot)) as in_step:
                for batch in in_step(attempts.queued(work), work):
                    for report in run_batch(batch, worker):
                        if report.failure:
                            self._meet(report.key, report.failure, attempts)
                        if rank == 0:
                            attempts.post(report)

    def _meet(self, key: str, failure: Failure, attempts: Attempts) -> None:
        """All workers of a group meet a refusal alike. Any other error may have left the rest waiting for this one."""
        failure.raise_if_stop()
        if failure.kind == "error" and self.group_size > 1:
            time.sleep(NOTICE_SECONDS)
            attempts.share(("failure", key), failure)
            raise WorkFailed(str(failure))
