"""Ctrl-C and SIGTERM. Starting Ray replaces the handler of the second."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOPPING = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handlers_restored() -> Iterator[None]:
    """Put the handlers of Ctrl-C and SIGTERM back after the block."""
    before = {number: signal.getsignal(number) for number in STOPPING} if _gets_signals() else {}
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None:
                signal.signal(number, handler)


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """SIGTERM unwinds the block as Ctrl-C does, and then exits with its usual status. A caller's handler stays."""
    received = threading.Event()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not received.is_set():  # a scheduler repeats it, which must not cut the cleaning up short
            received.set()
            raise KeyboardInterrupt

    with handlers_restored():
        if _gets_signals() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, interrupt)
        try:
            yield
        finally:
            if received.is_set():
                raise SystemExit(128 + signal.SIGTERM)


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()
