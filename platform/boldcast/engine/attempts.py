"""Telling which input keeps killing its worker, since Ray only retries the task."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from boldcast import storage

MOST_CRASHES = 2


@dataclass(frozen=True)
class Attempts:
    """A marker stands in a shared folder while a piece of work runs. Only a killed process leaves its marker behind."""

    folder: Path

    def crashes(self, work: str) -> int:
        return len(list(self.folder.glob(f"{storage.key_of(work)}.*")))

    def is_hopeless(self, work: str, whole: object) -> bool:
        """`whole` is what the work is a part of, such as a film. It is given up with its first hopeless part."""
        verdict = self.folder / storage.key_of(str(whole))
        if self.crashes(work) >= MOST_CRASHES:
            verdict.touch()
        return verdict.exists()

    @contextmanager
    def running(self, work: str) -> Iterator[None]:
        marker = self.folder / f"{storage.key_of(work)}.{uuid.uuid4().hex}"
        marker.touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)


@contextmanager
def fresh_attempts() -> Iterator[Attempts]:
    with storage.shared_scratch() as folder:
        yield Attempts(folder)


def gave_up(name: object) -> str:
    return f"{name} killed its worker {MOST_CRASHES} times, and was given up; check it, or give the job more memory"
