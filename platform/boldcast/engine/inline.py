"""Running work in the calling process, which is left as it was found."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from boldcast.errors import no_gpu
from boldcast.job.schema import Resources
from boldcast.work import Worker

if TYPE_CHECKING:
    from boldcast.search.experiment import Experiment
    from boldcast.search.trial import Trial, TrialResult

MOST_THREADS = 8  # unless the job gives `cpus`, since more would only slow small work


@contextmanager
def inline_worker(resources: Resources, uses_device: bool = True) -> Iterator[Worker]:
    """A worker with the job's cores and one of its GPUs. Work that uses no device does not import torch."""
    if not uses_device:
        yield Worker()
        return
    import torch

    worker, threads = Worker(uses_gpu=resources.gpus != 0), torch.get_num_threads()
    if resources.gpus and worker.device.type == "cpu":
        raise no_gpu(resources.gpus)
    torch.set_num_threads(min(threads, resources.cpus or MOST_THREADS))
    try:
        with torch.random.fork_rng([worker.device] if worker.device.type == "cuda" else []):
            yield worker
    finally:
        torch.set_num_threads(threads)


class Study:
    """An experiment's Optuna study in this process, as a `Searcher`."""

    def __init__(self, experiment: Experiment) -> None:
        import optuna

        self.space, self.study = experiment.sampler.space, optuna.create_study(sampler=experiment.sampler)
        self.asked: dict[int, optuna.Trial] = {}

    def ask(self, number: int) -> Mapping[str, Any]:
        self.asked[number] = self.study.ask(self.space)
        return self.asked[number].params

    def tell(self, number: int, loss: float | None, losses: Sequence[float]) -> None:
        from optuna.trial import TrialState

        if loss is None and losses:
            self.asked[number].report(min(losses), len(losses))
        self.study.tell(self.asked.pop(number), loss, TrialState.PRUNED if loss is None else TrialState.COMPLETE)


class _Stopped(BaseException):
    """Carries a weak trial's result out of its fit, which would take an `Exception` for a failure."""


def run_trial(trial: Trial, worker: Worker) -> TrialResult:
    """Run a trial until it ends, or falls behind the earlier ones."""

    def report(result: TrialResult) -> None:
        if trial.should_stop(result):
            raise _Stopped(result)

    try:
        return trial.run(worker, report)
    except _Stopped as stopped:
        return stopped.args[0]
