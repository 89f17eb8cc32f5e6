"""Trials on Ray Tune. Each worker is one actor for the whole search."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler

from boldcast.engine.attempts import MOST_CRASHES, Attempts, fresh_attempts, gave_up
from boldcast.engine.capacity import Capacity
from boldcast.engine.disk import stop_if_disk_is_full
from boldcast.engine.grant import Grant
from boldcast.engine.tasks import POLL_SECONDS
from boldcast.errors import WorkFailed, describe
from boldcast.pipeline.searching import Agenda, Assignment
from boldcast.pipeline.trials import TrialResult

MOST_DEATHS_EACH = 10  # of a worker, with no result between them
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would wait for running trials, and swallow the next Ctrl-C too
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # nothing resumes from Tune's own state
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints a banner at any verbosity
}


def run_trials(agenda: Agenda, capacity: Capacity) -> None:
    workers = min(agenda.most_at_once, capacity.workers)
    grant, scheduler = Grant.each_of(workers, capacity), _Scheduler(workers, capacity)
    settings = SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(workers)}
    with fresh_attempts() as attempts, patch.dict(os.environ, settings):
        try:
            tune.run(
                _Worker,
                name="search",
                resources_per_trial={"cpu": grant.threads, "gpu": int(grant.has_gpu)},
                search_alg=_Searcher(agenda, workers, grant, attempts),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                raise_on_failed_trial=False,
                storage_path=str(attempts.folder),
                verbose=0,
            )
        finally:
            scheduler.end_actors()
    if not agenda.is_over:  # Tune answers SIGUSR1 by returning
        raise KeyboardInterrupt


class _Worker(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            grant = cloudpickle.loads(bytes.fromhex(self.config["grant"]))
            grant.enter()
        except WorkFailed as error:
            return {"unfit_node": str(error), "done": True}
        try:
            attempts, trial = cloudpickle.loads(Path(self.config["work"]).read_bytes())
            with attempts.running(trial.key):
                result = trial.run(grant.device())
        except Exception as error:  # Tune would take it for a crash, and replace the actor
            result = TrialResult("failed", failure=describe(error))
        return {"result": json.dumps(asdict(result)), "done": True}


class _Searcher(tune.search.Searcher):
    """It also retries. Tune's own retry blames a trial for an actor that died idle, and may then never start it."""

    def __init__(self, agenda: Agenda, workers: int, grant: Grant, attempts: Attempts) -> None:
        super().__init__()
        self.agenda, self.workers, self.grant, self.attempts = agenda, workers, grant, attempts
        self.running: dict[str, Assignment] = {}
        self.ended: dict[str, dict | None] = {}
        self.again: list[Assignment] = []
        self.deaths_in_a_row = 0

    def set_search_properties(self, *properties: Any, **named: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        while self.ended:  # here, since Tune turns an error in `on_trial_complete` into a traceback
            self._settle(*self.ended.popitem())
        if len(self.running) < self.workers and (assignment := self.again.pop() if self.again else self.agenda.take()):
            self.running[trial_id] = trial, _ = assignment
            (path := self.attempts.folder / trial_id).write_bytes(cloudpickle.dumps((self.attempts, trial)))
            return {"work": str(path), "grant": cloudpickle.dumps(self.grant).hex()}
        return self.FINISHED if self.agenda.is_over else None

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        self.ended[trial_id] = result

    def _settle(self, trial_id: str, reported: dict | None) -> None:
        (self.attempts.folder / trial_id).unlink()
        trial, finish = self.running.pop(trial_id)
        self.deaths_in_a_row = 0 if reported else self.deaths_in_a_row + 1
        if reported and "unfit_node" in reported:
            raise WorkFailed(reported["unfit_node"])
        if reported:
            result = TrialResult(**json.loads(reported["result"]))
            stop_if_disk_is_full([result.failure])
            finish(result)
        elif self.deaths_in_a_row > MOST_DEATHS_EACH * self.workers:
            raise WorkFailed("the trials' workers keep dying; finished trials are kept, and --verbose shows Ray's logs")
        elif self.attempts.crashes(trial.key) >= MOST_CRASHES:
            finish(TrialResult("failed", failure=gave_up("its setting")))
        else:
            self.again.append((trial, finish))

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    """Looks after the actors. A weak trial stops itself, by bars that it brings along."""

    def __init__(self, workers: int, capacity: Capacity) -> None:
        super().__init__()
        self.workers, self.capacity, self.looked_at = workers, capacity, time.monotonic()
        self.controller: Any = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        if self.controller is None:
            self.controller = tune_controller
            # Tune ends an actor that has no trial waiting, and a new one spends seconds on its imports.
            tune_controller._actor_cache.increase_max(trial.placement_group_factory, self.workers)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        if time.monotonic() - self.looked_at >= POLL_SECONDS:
            # Raises, rather than wait for ever, if no node is left for the trials.
            self.capacity, self.looked_at = self.capacity.remaining(), time.monotonic()
        return super().choose_trial_to_run(tune_controller)

    def end_actors(self) -> None:
        """After an interruption Tune leaves them running, on a Ray that may outlive the job."""
        if self.controller:
            self.controller._actor_manager.cleanup()
