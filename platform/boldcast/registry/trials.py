"""Recording a search as an MLflow run, with a nested run for each trial. Recording it again adds nothing."""

import time
from functools import cached_property

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from boldcast import __version__, storage
from boldcast.errors import BoldcastError
from boldcast.pipeline.searching import Course
from boldcast.registry.address import Address
from boldcast.registry.client import connection, every, experiment_id, explained, writing_lock
from boldcast.registry.tracking import LONGEST_PARAMETER, PARENT_TAG

SEARCH_TAG = "boldcast.search"
TRIAL_TAG = "boldcast.trial"
STATUSES = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class TrialLog:
    def __init__(self, job_name: str, course: Course) -> None:
        self.job_name, self.course = job_name, course
        self._recorded: set[int] = set()
        self.failure = ""

    def record(self) -> None:
        """Add the trials that have ended since the last call. A store that is down must not end or slow a search."""
        try:
            if not self.failure:
                self._record()
        except BoldcastError as error:
            self.failure = f"{error}. The trials are kept, and the next `tune` records them"

    def _record(self) -> None:
        client, course = self._client, self.course
        with explained(Address.configured()), writing_lock():
            parent, known = self._runs
            for number in sorted(course.results.keys() - self._recorded):
                key = storage.key_of(number, course.keys[number], course.results[number].state)
                if key not in known:
                    self._record_trial(number, key, parent)
                self._recorded.add(number)
            if course.is_over and parent.info.status == "RUNNING":
                client.set_terminated(parent.info.run_id)

    @cached_property
    def _client(self) -> MlflowClient:
        with connection() as client:
            return client

    @cached_property
    def _runs(self) -> tuple[Run, set[str]]:
        """The search's own run, and the keys of the trials that it already has."""
        client, search, folds = self._client, self.course.search, list(self.course.planner.folds)
        experiment = experiment_id(client, self.job_name)
        key = storage.key_of(repr(search), folds, self.course.keys[0])
        found = list(every(client.search_runs, [experiment], f"tags.`{SEARCH_TAG}` = '{key}'"))
        parent = next((run for run in found if TRIAL_TAG not in run.data.tags), None) or client.create_run(
            experiment,
            run_name=f"search of {self.course.name}",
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
        client, course, result = self._client, self.course, self.course.results[number]
        tags = {PARENT_TAG: parent.info.run_id, SEARCH_TAG: parent.data.tags[SEARCH_TAG], TRIAL_TAG: key}
        if result.failure:
            tags["mlflow.note.content"] = result.failure[:LONGEST_PARAMETER]
        run = client.create_run(parent.info.experiment_id, run_name=f"{course.name}, trial {number}", tags=tags)
        now = round(time.time() * 1000)
        metrics = [Metric("validation", loss, now, epoch) for epoch, loss in enumerate(result.losses, 1)]
        metrics.append(Metric("seconds", result.seconds, now, 0))
        if result.score is not None:
            metrics.append(Metric(f"validation_{course.search.metric}", result.score, now, 0))
        labels = course.labels(number) | {"model": course.search.model, "trial": str(number)}
        parameters = [Param(name.replace("+", "_"), text[:LONGEST_PARAMETER]) for name, text in labels.items()]
        client.log_batch(run.info.run_id, metrics, parameters)
        client.set_terminated(run.info.run_id, STATUSES[result.state])
