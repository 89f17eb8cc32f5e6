"""The two stages of extraction, as Ray Data runs them."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from boldcast.engine.cluster.attempts import Attempts
from boldcast.engine.cluster.ledger import Suspect
from boldcast.engine.cluster.worker_resources import WorkerResources
from boldcast.features.entries import Shard
from boldcast.features.extraction import Load, Models, Reading, decode, seconds_of
from boldcast.work import Failure


def decode_task(row: dict[str, Any], resources: WorkerResources, attempts: Attempts) -> Iterator[dict[str, Any]]:
    """Decode one task's files, and yield a row for each load that needs a model."""
    with attempts.passing_on_stops():
        resources.enter(uses_device=False)
    task: list[Reading] = pickle.loads(row["task"])
    failures: list[Failure] = []

    def readings() -> Iterator[Reading]:
        for reading in task:
            for attempt in attempts.of(
                [reading],
                lambda reading: Suspect(f"decode {reading[0].path}", str(reading[0].source)),
                lambda reading: failures.append(Failure.crash(reading[0].source)),
            ):
                yield from attempt

    left = seconds_of([task])
    for load in decode(readings(), failures.append):
        seconds = sum(shard.seconds for shard, _ in load)
        left -= seconds
        yield _row(load, seconds, [])
    if failures or left > 1e-6:
        yield _row([], max(left, 0.0), failures)


class ModelWorker:
    """An actor that runs the job's models on decoded loads."""

    def __init__(self, resources: WorkerResources, attempts: Attempts) -> None:
        with attempts.passing_on_stops():
            self.models = Models(resources.enter().device)
        self.attempts = attempts

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        failures: list[Failure] = pickle.loads(row["failures"])
        if load := [(shard, clip) for shard, clip in pickle.loads(row["load"]) if self._loads(shard, failures)]:
            for attempt in self.attempts.of(
                load,
                lambda item: Suspect(str(item[0].path), str(item[0].path.parent)),
                lambda item: failures.append(Failure.crash(item[0].source)),
            ):
                self.models.run(list(attempt), failures.append)
        return _row([], row["seconds"], failures)

    def _loads(self, shard: Shard, failures: list[Failure]) -> bool:
        """A model that kills its worker as it loads is given up once, and not again for each file."""
        if self.models.holds(shard.extractor):
            return True
        before = len(failures)
        for _ in self.attempts.of(
            [shard],
            lambda _: Suspect(f"load {shard.path}", str(shard.path.parents[1])),
            lambda _: failures.append(Failure.crash(f"loading the model of {shard.extractor.kind}")),
        ):
            with suppress(Exception):  # running it reports the error
                self.models.load(shard.extractor)
        return len(failures) == before


def _row(load: Load, seconds: float, failures: list[Failure]) -> dict[str, Any]:
    return {"load": pickle.dumps(load, protocol=5), "seconds": seconds, "failures": pickle.dumps(failures)}
