"""Recording a job and its fits as MLflow runs. Recording the same work again adds nothing."""

import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from boldcast import __version__, storage
from boldcast.job.fit import Fit
from boldcast.pipeline.outcome import Outcome
from boldcast.registry.client import experiment_id

KEY_TAG = "boldcast.key"
LONGEST_PARAMETER = 6000


class Tracker:
    def __init__(self, client: MlflowClient, job_name: str) -> None:
        self.client, self.job_name = client, job_name
        self.experiment = experiment_id(client, job_name)
        self.recorded: dict[str | None, str] = {}
        page = None
        while page is None or page.token:
            page = client.search_runs(
                [self.experiment], "status = 'FINISHED'", page_token=None if page is None else page.token
            )
            self.recorded |= {run.data.tags.get(KEY_TAG): run.info.run_id for run in page}

    def record(self, outcomes: Mapping[Fit, Outcome], files: list[Path]) -> dict[Fit, str]:
        """Returns each fit's run id. The job's own run gets `files`."""
        keys = {fit: storage.key_of(fit.key, fit.name, fit.variation, fit.fold, fit.seed) for fit in outcomes}
        job_key = storage.key_of(sorted(keys.values()))
        parent = self.recorded.get(job_key) or self._start(self.job_name, job_key, {"boldcast.version": __version__})
        runs = {
            fit: self.recorded.get(key) or self._record_fit(fit, outcomes[fit], key, parent)
            for fit, key in keys.items()
        }
        if job_key not in self.recorded:
            for path in files:
                self.client.log_artifact(parent, str(path))
            self.client.set_terminated(parent)
        return runs

    def _start(self, name: str, key: str, tags: dict[str, str]) -> str:
        return self.client.create_run(self.experiment, run_name=name, tags=tags | {KEY_TAG: key}).info.run_id

    def _record_fit(self, fit: Fit, outcome: Outcome, key: str, parent: str) -> str:
        run = self._start(str(fit), key, {"mlflow.parentRunId": parent, "boldcast.fit": fit.key})
        labels = {"model": fit.name, "variation": fit.variation, "subject": ",".join(fit.cohort.subjects)}
        parameters = fit.model.model_dump(exclude_none=True) | labels | {"fold": fit.fold, "seed": fit.seed}
        now = round(time.time() * 1000)
        metrics = [Metric(name, value, now, 0) for name, value in mean_scores(outcome).items()]
        metrics += [
            Metric(name, value, now, epoch) for epoch, row in enumerate(outcome.curve, 1) for name, value in row.items()
        ]
        self.client.log_batch(
            run, metrics, [Param(name, str(value)[:LONGEST_PARAMETER]) for name, value in parameters.items()]
        )
        self.client.set_terminated(run)
        return run


def mean_scores(outcome: Outcome) -> dict[str, float]:
    """As `test_r`: the overall scores, averaged over the fit's subjects."""
    values: dict[str, list[float]] = {}
    for row in outcome.overall():
        values.setdefault(f"{row['split']}_{row['metric']}", []).append(row["value"])
    return {name: fmean(found) for name, found in values.items()}
