"""The two stages of extraction, as Ray Data runs them. Each gives up on what keeps killing it."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from boldcast.engine.attempts import Attempts, gave_up
from boldcast.engine.grant import Grant
from boldcast.features.extraction import Load, Models, Reading, decode, seconds_of


def decode_task(row: dict[str, Any], grant: Grant, attempts: Attempts) -> Iterator[dict[str, Any]]:
    grant.enter()
    task: list[Reading] = pickle.loads(row["task"])
    failures: list[str] = []

    def readings() -> Iterator[Reading]:
        for reading in task:
            if attempts.is_hopeless(work := f"decode {reading[0].path}", reading[0].source):
                failures.append(gave_up(reading[0].source))
                continue
            with attempts.running(work):
                yield reading

    left = seconds_of([task])
    for load in decode(readings(), failures.append):
        seconds = sum(shard.seconds for shard, _ in load)
        left -= seconds
        yield _row(load, seconds, [])
    if failures or left > 1e-6:
        yield _row(None, max(left, 0.0), failures)


class ModelWorker:
    def __init__(self, grant: Grant, attempts: Attempts) -> None:
        grant.enter()
        self.models = Models(grant.device())
        self.attempts = attempts

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        failures = [row["failures"]]
        if load := pickle.loads(row["load"]):
            self._run([item for item in load if self._loads(item, failures)], failures)
        return _row(None, row["seconds"], failures)

    def _loads(self, item: Any, failures: list[str]) -> bool:
        """A model that kills its worker as it loads is given up once, and not again for each file."""
        extractor, path = item[0].extractor, item[0].path
        if self.models.holds(extractor):
            return True
        if self.attempts.is_hopeless(work := f"load {path}", path.parents[1]):
            failures.append(gave_up(f"loading the model of {extractor.kind}"))
            return False
        with self.attempts.running(work), suppress(Exception):  # running it reports the error
            self.models.load(extractor)
        return True

    def _run(self, load: Load, failures: list[str]) -> None:
        work = " ".join(str(shard.path) for shard, _ in load)
        hopeless = [self.attempts.is_hopeless(str(shard.path), shard.path.parent) for shard, _ in load]
        if len(load) > 1 and (any(hopeless) or self.attempts.crashes(work)):
            for item in load:  # one by one, to find the culprit
                self._run([item], failures)
        elif any(hopeless):
            failures.append(gave_up(load[0][0].source))
        elif load:
            with self.attempts.running(work):
                self.models.run(load, failures.append)


def _row(load: Load | None, seconds: float, failures: list[str]) -> dict[str, Any]:
    return {"load": pickle.dumps(load, protocol=5), "seconds": seconds, "failures": "\0".join(filter(None, failures))}
