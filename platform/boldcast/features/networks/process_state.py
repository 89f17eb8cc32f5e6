"""Scopes for running a network in the caller's process, which is left as it was found. Each is also a decorator."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from boldcast import network
from boldcast.settings import default_environment, quiet_logger, restoring_environment

# transformers, torch, OpenCV and scikit-learn set these as they are imported or used.
SET_BY_LIBRARIES = (
    "TOKENIZERS_PARALLELISM",
    "TORCHINDUCTOR_CACHE_DIR",
    "CODECARBON_LOG_LEVEL",
    "LD_LIBRARY_PATH",
    # On macOS, scikit-learn's OpenMP would later abort beside torch's without these.
    *(() if sys.platform == "darwin" else ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")),
)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' warnings and progress bars, and undo what it does to the process."""
    with _restored():
        with default_environment(network.SILENT):  # which the hub's client reads as it is imported
            from transformers import logging

        # `disable_progress_bar` would also overwrite the hub's settings, which cannot be read back.
        hook = logging.set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
        try:
            with quiet_logger("transformers"):
                yield
        finally:
            logging.set_tqdm_hook(hook)


@contextmanager
def limited_opencv() -> Iterator[None]:
    """Keep OpenCV to as many threads as torch has, and undo what it does to the process."""
    with _restored():
        import cv2
        import torch

        threads = cv2.getNumThreads()
        cv2.setNumThreads(torch.get_num_threads())
        try:
            yield
        finally:
            cv2.setNumThreads(threads)


@contextmanager
def _restored() -> Iterator[None]:
    """Restore the environment and torch's random state, from which even a model in evaluation can draw."""
    import torch

    with restoring_environment(SET_BY_LIBRARIES), torch.random.fork_rng([]):
        yield
