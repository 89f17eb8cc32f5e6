"""Where a job's work runs. One rule chooses between the calling process and Ray, which starts only if it is needed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from boldcast.engine import inline
from boldcast.engine.display import progress, say
from boldcast.engine.interrupts import sigterm_as_interrupt
from boldcast.errors import Problems
from boldcast.features.extraction import Load, Task, extract_tasks, extractors_of, seconds_of, shards_of
from boldcast.features.loaded_models import Models
from boldcast.job.schema import Job
from boldcast.monitoring import Metrics, serving_metrics
from boldcast.network import cluster_address
from boldcast.settings import quiet_logger
from boldcast.store.home import Store
from boldcast.store.waiting import all_but
from boldcast.work import Epoch, Failure, Report, Work, run_here

if TYPE_CHECKING:
    from boldcast.engine.cluster.capacity import Capacity
    from boldcast.engine.cluster.supervisor import Supervisor
    from boldcast.search.experiment import Experiment

RAY_START_SECONDS = 12.0  # until a worker has imported torch
LONGEST_INLINE = 2 * RAY_START_SECONDS


class Executor:
    """Runs the work of one job."""

    def __init__(self, job: Job, store: Store, out: Path, metrics: Metrics, verbose: bool = False) -> None:
        self.job, self.resources, self.store, self.metrics = job, job.resources, store, metrics
        self._out, self._verbose, self._connection = out, verbose, ExitStack()
        self._capacity: Capacity | None = None
        has_ray = cluster_address() or ("ray" in sys.modules and sys.modules["ray"].is_initialized())
        self._is_for_ray = bool(has_ray or self.resources.gpus or self.resources.workers_per_fit > 1)

    def runs_inline(self, cost: float) -> bool:
        """The rule: work is inline if it is small, unless the user has provided Ray or asked for what only Ray has."""
        if self.resources.execution != "auto":
            return self.resources.execution == "inline"
        return cost <= LONGEST_INLINE and not self._is_for_ray

    def lease(self, verb: str, keys: Iterable[str]) -> AbstractContextManager[None]:
        """Claim these artifacts, and say so if that means waiting."""
        return self.store.lease(keys, lambda: say(f"Another job is {verb} the same; waiting for it."))

    def complete(self, verb: str, work: Sequence[Work]) -> dict[str, Failure]:
        """Claim the work that is not done and run it under a progress bar. Returns the failures, as `run` does."""
        waiting = all_but(lambda each: each.is_done, work)
        with self.lease(verb, (each.key for each in waiting)):
            if not (waiting := list({each.key: each for each in all_but(lambda each: each.is_done, waiting)}.values())):
                return {}
            with progress(f"{verb.capitalize()} {len(waiting)}", len(waiting)) as advance:
                return self.run(waiting, lambda report: advance(1))

    def run(self, work: Sequence[Work], on_report: Callable[[Report], None]) -> dict[str, Failure]:
        """Run claimed work of one kind, and return the failures by their work's key. All the rest is then stored.

        `on_report` hears of each piece as it ends.
        """
        failures = {}

        def take(report: Report) -> None:
            on_report(report)
            if report.failure:
                failures[report.key] = report.failure

        if work and self.runs_inline(sum(each.cost() for each in work)):
            with inline.inline_worker(self.resources, work[0].uses_device) as worker:
                worker.on_epoch = self._on_epoch
                run_here(work, worker, take)
        elif work:
            capacity = self._connect()
            with self._supervised(take) as supervisor:
                if work[0].trains:
                    from boldcast.engine.cluster.train import run_trainers

                    run_trainers(work, self.resources.workers_per_fit, capacity, supervisor)
                else:
                    from boldcast.engine.cluster.tasks import run_tasks

                    run_tasks(work, capacity, supervisor)
            self.store.await_arrival([each for each in work if each.key not in failures], lambda each: each.is_done)
        return failures

    def extract(self, tasks: Sequence[Task]) -> list[Failure]:
        """Write the shards of claimed features, and return what failed."""
        problems, extractors = Problems(), extractors_of(tasks)
        weight_bytes: dict[str, int] = {}  # by `weights_key`
        for extractor in extractors:
            with problems.collect(self.job.label):
                weight_bytes[extractor.weights_key] = extractor.fetch()
        problems.raise_any()
        capacity = None if self.runs_inline(sum(shard.cost() for shard in shards_of(tasks))) else self._connect()
        failures: list[Failure] = []
        told: set[str] = set()
        with progress("Extracting", seconds_of(tasks)) as advance:

            def on_done(load: Load) -> None:
                advance(load.seconds)
                self.metrics.stimulus_seconds.inc(0 if load.failures else load.seconds)
                for note in sorted(set(load.notes) - told):
                    say(f"Note: {note}", "yellow")
                told.update(load.notes)
                for failure in load.failures:
                    failure.raise_if_stop()
                    failures.append(failure)

            if capacity:
                from boldcast.engine.cluster.data import extract

                with self._supervised() as supervisor:
                    extract(tasks, weight_bytes, capacity, supervisor, on_done)
                if not failures:
                    self.store.await_arrival(list(shards_of(tasks)), lambda shard: shard.is_written)
            else:
                has_model = any(each.has_model for each in extractors)
                with inline.inline_worker(self.resources, has_model) as worker:
                    for load in extract_tasks(tasks, Models(worker.device) if has_model else None):
                        on_done(load)
        return failures

    def search(self, experiments: Sequence[Experiment]) -> None:
        """Run the experiments to their ends. Each trial's cost is taken for that of all those that are left."""
        with quiet_logger("optuna"):
            for experiment in experiments:
                experiment.start(inline.Study(experiment))
                with ExitStack() as stack:
                    worker = None
                    while (trial := experiment.next_trial()) and self.runs_inline(
                        trial.cost() * sum(each.trials_left for each in experiments)
                    ):
                        worker = worker or stack.enter_context(inline.inline_worker(self.resources))
                        experiment.finish(trial, inline.run_trial(trial, worker))
            if unfinished := [each for each in experiments if each.trials_left]:
                capacity = self._connect()
                from boldcast.engine.cluster.tune import run_tuner

                with self._supervised() as supervisor:
                    run_tuner(unfinished, capacity, supervisor)

    def release(self) -> None:
        """Leave Ray, for the stages that need none."""
        self._connection.close()
        self._capacity = None

    def _connect(self) -> Capacity:
        """What the job may use of Ray now. The first call connects, and checks the cluster."""
        from boldcast.engine.cluster.connection import connected
        from boldcast.engine.cluster.joining import check_nodes

        if self._capacity is None:
            self._capacity = self._connection.enter_context(connected(self.resources, self._verbose))
            for note in self._capacity.notes:
                say(f"Note: {note}", "yellow")
            self._capacity.require_group(self.resources.workers_per_fit)
            check_nodes(
                self._capacity.remaining(), self.store, self._out, self.job.study.root if self.job.study else None
            )
        self._capacity = self._capacity.remaining()
        return self._capacity

    def _supervised(self, on_report: Callable[[Report], None] = lambda _: None) -> AbstractContextManager[Supervisor]:
        from boldcast.engine.cluster.supervisor import supervised

        return supervised(self.store, on_report, self._on_epoch, self._verbose)

    def _on_epoch(self, epoch: Epoch) -> None:
        self.metrics.training_loss.labels(epoch.model).set(epoch.curve[-1]["loss"])


@contextmanager
def executing(job: Job, store: Store, out: Path, verbose: bool = False) -> Iterator[Executor]:
    """Yield the executor of a job whose results go to `out`. Ctrl-C and SIGTERM end its processes."""
    with sigterm_as_interrupt():
        try:
            with (
                serving_metrics() as metrics,
                store.in_use(lambda: say("The caches are being pruned; waiting for that.")),
            ):
                executor = Executor(job, store, out, metrics, verbose)
                try:
                    yield executor
                finally:
                    executor.release()
        except KeyboardInterrupt:
            say("Stopped. What is done is kept; run the same command to carry on.", "yellow")
            raise
