"""Keeping Ray's own output off the terminal."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.util.annotations import RayDeprecationWarning

from boldcast.engine.interrupts import handlers_restored
from boldcast.settings import environment


def start_ray(verbose: bool, **options: Any) -> None:
    """`ray.init`, leaving the process's signal handlers as they are."""
    with handlers_restored():
        if verbose:
            ray.init(**options)
            return
        # Ray's C++ core writes straight to the terminal, even to say that it has been told not to.
        with environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}), _muted(1), _muted(2):
            ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)


@contextmanager
def _muted(descriptor: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


@contextmanager
def quiet() -> Iterator[None]:
    """Ray's libraries attach handlers as they are imported and run, so logging is turned off as a whole."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=RayDeprecationWarning)
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logging.disable(before)
