"""Settings that other libraries take only from the process. Each holds within a block, and is then undone."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def restoring_environment(names: Iterable[str]) -> Iterator[None]:
    """Give these environment variables back their values, whatever the block does to them."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables."""
    with restoring_environment(values):
        os.environ.update(values)
        yield


def unset(defaults: Mapping[str, str]) -> dict[str, str]:
    """Those of these environment variables that the user has not set."""
    return {name: value for name, value in defaults.items() if name not in os.environ}


def default_environment(defaults: Mapping[str, str]) -> AbstractContextManager[None]:
    """Set those of these environment variables that the user has not set."""
    return environment(unset(defaults))


@contextmanager
def quiet_logger(name: str) -> Iterator[None]:
    """Let a library log its errors alone."""
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(before)
