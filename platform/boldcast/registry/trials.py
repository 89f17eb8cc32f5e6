"""Recording a search as an MLflow run, with a nested run for each trial. Recording it again adds nothing."""

import time
from functools import cached_property

from mlflow.entities import Metric, Param, Run

from boldcast import __version__
from boldcast.errors import BoldcastError
from boldcast.registry.client import Client, connection, every, experiment_id, explained, writing_lock
from boldcast.registry.tracking import LONGEST_PARAMETER, PARENT_TAG
from boldcast.search.experiment import Experiment
from boldcast.store.home import Store
from boldcast.store.keys import key_of
from boldcast.work import Failure

SEARCH_TAG = "boldcast.search"
TRIAL_TAG = "boldcast.trial"
STATUSES = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class TrialLog:
    """Records the trials of one search. If the registry fails, it stops and keeps the cause in `failure`."""

    def __init__(self, job_name: str, experiment: Experiment, store: Store) -> None:
        self.job_name, self.experiment, self.store = job_name, experiment, store
        self._recorded: set[int] = set()
        self.failure: Failure | None = None

    def record(self) -> None:
        """Add the trials that have ended since the last call. A store that is down must not end or slow a search."""
        try:
            if not self.failure:
                self._record()
        except BoldcastError as error:
            self.failure = Failure("", f"{error}. The trials are kept, and the next `tune` records them")

    def _record(self) -> None:
        client, experiment = self._client, self.experiment
        with explained(client.address), writing_lock(self.store):
            parent, known = self._runs
            for number in sorted(experiment.results.keys() - self._recorded):
                key = key_of(number, experiment.keys[number], experiment.results[number].state)
                if key not in known:
                    self._record_trial(number, key, parent)
                self._recorded.add(number)
            if not experiment.trials_left and parent.info.status == "RUNNING":
                client.set_terminated(parent.info.run_id)

    @cached_property
    def _client(self) -> Client:
        with connection(self.store) as client:
            return client

    @cached_property
    def _runs(self) -> tuple[Run, set[str]]:
        """The search's own run, and the keys of the trials that it already has."""
        client, search, folds = self._client, self.experiment.search, list(self.experiment.planner.folds)
        tracked = experiment_id(client, self.job_name)
        key = key_of(repr(search), folds, self.experiment.keys[0])
        found = list(every(client.search_runs, [tracked], f"tags.`{SEARCH_TAG}` = '{key}'"))
        parent = next((run for run in found if TRIAL_TAG not in run.data.tags), None) or client.create_run(
            tracked,
            run_name=f"search of {self.experiment.name}",
            tags={SEARCH_TAG: key, "boldcast.version": __version__},
        )
        known = set()
        for run in (run for run in found if TRIAL_TAG in run.data.tags):
            if run.info.status == "RUNNING":  # half written when its driver was killed
                client.delete_run(run.info.run_id)
            else:
                known.add(run.data.tags[TRIAL_TAG])
        return parent, known

    def _record_trial(self, number: int, key: str, parent: Run) -> None:
        client, experiment, result = self._client, self.experiment, self.experiment.results[number]
        tags = {PARENT_TAG: parent.info.run_id, SEARCH_TAG: parent.data.tags[SEARCH_TAG], TRIAL_TAG: key}
        if result.failure:
            tags["mlflow.note.content"] = str(result.failure)[:LONGEST_PARAMETER]
        run = client.create_run(parent.info.experiment_id, run_name=f"{experiment.name}, trial {number}", tags=tags)
        now = round(time.time() * 1000)
        metrics = [Metric("validation", loss, now, epoch) for epoch, loss in enumerate(result.losses, 1)]
        metrics.append(Metric("seconds", result.seconds, now, 0))
        if result.score is not None:
            metrics.append(Metric(f"validation_{experiment.search.metric}", result.score, now, 0))
        labels = experiment.labels(number) | {"model": experiment.search.model, "trial": str(number)}
        parameters = [Param(name.replace("+", "_"), text[:LONGEST_PARAMETER]) for name, text in labels.items()]
        client.log_batch(run.info.run_id, metrics, parameters)
        client.set_terminated(run.info.run_id, STATUSES[result.state])
