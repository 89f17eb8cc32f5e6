"""Running one Ray Train trainer. Its controller imports this, so nothing here imports torch."""

from collections.abc import Callable
from pathlib import Path

import ray
from ray import train
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2.api.config import ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.grant import Grant
from boldcast.network import cluster_address

NO_RETRIES: dict = {"max_failures": 0, "controller_failure_limit": 0, "max_preemption_failures": 0}


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list) -> dict[str, list]:
        return {"dataset_shard_provider": [None] * len(workers)}


def run_trainer(
    kind: Callable[..., DataParallelTrainer], loop: Callable[[], None], workers: int, grant: Grant, scratch: Path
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
    # Each of these starts a process. Fits read no Ray dataset, and the cleaner works only beside a dashboard.
    unused = (DatasetsCallback,) if cluster_address() else (DatasetsCallback, PlacementGroupCleanerCallback)
    callbacks = [each for each in trainer._create_default_callbacks() if not isinstance(each, unused)]
    trainer._create_default_callbacks = lambda: [*callbacks, _NoDatasets()]  # type: ignore[method-assign]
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
