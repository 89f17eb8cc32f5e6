"""Fits on Ray: closed-form ones as tasks, and all the others on the workers of one trainer."""

from collections.abc import Callable, Sequence

import ray

from boldcast import storage
from boldcast.engine.cluster import Capacity
from boldcast.engine.tasks import Grant, as_tasks
from boldcast.engine.watching import watching
from boldcast.errors import InputError, WorkFailed
from boldcast.job.fit import Fit
from boldcast.pipeline.analyses import Analysis, run_analyses
from boldcast.pipeline.fitting import run_fits

RETRIES = 2


def fit_all(
    fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int, advance: Callable[[float], None]
) -> list[str]:
    """Returns what failed."""
    if workers_per_fit > (capacity.gpus or capacity.cpus):
        have = f"{capacity.gpus} GPUs" if capacity.gpus else f"{capacity.cpus} CPUs"
        raise InputError(f"resources.workers_per_fit: {workers_per_fit} is more than the {have} there are; lower it")
    with watching(fits, advance):
        failures = _solve([fit for fit in fits if fit.model.is_closed_form and not fit.members], capacity)
        failures += _train([fit for fit in fits if not fit.model.is_closed_form], capacity, workers_per_fit)
        return failures + _solve([fit for fit in fits if fit.members], capacity)


def analyse_all(analyses: Sequence[Analysis], capacity: Capacity) -> list[str]:
    return as_tasks(run_analyses, [[analysis] for analysis in analyses], capacity)


def _solve(fits: Sequence[Fit], capacity: Capacity) -> list[str]:
    designs: dict[str, list[Fit]] = {}
    for fit in fits:
        designs.setdefault(fit.design_key, []).append(fit)
    return as_tasks(run_fits, list(designs.values()), capacity)


def _train(fits: Sequence[Fit], capacity: Capacity, workers_per_fit: int) -> list[str]:
    """A trainer takes seconds to start, so one runs all the fits: a share on each worker, or each on all of them."""
    if not fits:
        return []
    from ray import train
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    is_team = workers_per_fit > 1
    workers = workers_per_fit if is_team else min(len(fits), capacity.gpus or capacity.cpus)
    grant = Grant.each_of(workers, capacity)
    shares = [ray.put(fits)] * workers if is_team else [ray.put(fits[rank::workers]) for rank in range(workers)]
    with storage.shared_scratch() as scratch:

        def loop() -> None:
            rank = train.get_context().get_world_rank()
            storage.write_json(scratch / f"{rank}.json", grant.run(run_fits, ray.get(shares[rank])))

        # Workers that share no gradients need no process group, and so torch opens no port for one.
        trainer = (TorchTrainer if is_team else DataParallelTrainer)(
            loop,
            scaling_config=train.ScalingConfig(
                num_workers=workers, use_gpu=grant.has_gpu, resources_per_worker={"CPU": grant.threads}
            ),
            run_config=train.RunConfig("fits", str(scratch), failure_config=train.FailureConfig(max_failures=RETRIES)),
        )
        try:
            trainer.fit()
        except train.TrainingFailedError as error:
            raise WorkFailed(f"a training worker kept dying; finished fits are kept. {error}") from error
        return [failure for rank in range(workers) for failure in storage.read_json(scratch / f"{rank}.json")]
