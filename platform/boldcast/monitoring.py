"""A job's Prometheus metrics. The driver counts them, and serves them only if `$BOLDCAST_METRICS_PORT` is set."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from boldcast.errors import InputError

LINGER_SECONDS = 10  # for one more scrape, which gets the final values


class Metrics:
    """What one job has counted so far."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "boldcast", "registry": self.registry}
        self.stimulus_seconds = Counter(
            "stimulus_seconds", "Seconds of stimulus extracted, summed over features.", **own
        )
        self.cache_hits = Counter("cache_hits", "Items that a cache already held.", ["cache"], **own)
        self.cache_misses = Counter("cache_misses", "Items that had to be computed.", ["cache"], **own)
        self.fits = Counter("fits", "Fits that have ended.", ["outcome"], **own)
        self.fits_waiting = Gauge("fits_waiting", "Fits that are queued or running.", **own)
        self.training_loss = Gauge("training_loss", "The loss of the latest epoch.", ["model"], **own)
        for cache in ("features", "fits"):  # Prometheus sees no increase in a series that it never saw at zero
            self.count_cache(cache, 0, 0)
        for outcome in ("done", "failed"):
            self.fits.labels(outcome)

    def count_cache(self, cache: str, wanted: int, missing: int) -> None:
        """Count the items that a stage wanted from a cache."""
        self.cache_hits.labels(cache).inc(wanted - missing)
        self.cache_misses.labels(cache).inc(missing)


@contextmanager
def serving_metrics() -> Iterator[Metrics]:
    """Yield a job's metrics, and serve them meanwhile if the environment names a port."""
    metrics = Metrics()
    if not os.environ.get("BOLDCAST_METRICS_PORT"):
        yield metrics
        return
    port = _whole_number("BOLDCAST_METRICS_PORT", 0, 1, 65535)
    linger = _whole_number("BOLDCAST_METRICS_LINGER", LINGER_SECONDS, 0, 3600)
    host = os.environ.get("BOLDCAST_METRICS_HOST") or "127.0.0.1"
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); "
            "change BOLDCAST_METRICS_PORT or BOLDCAST_METRICS_HOST"
        ) from None
    try:
        yield metrics
    except KeyboardInterrupt, InputError:
        linger = 0
        raise
    finally:
        try:
            time.sleep(linger)
        finally:
            server.shutdown()
            server.server_close()


def _whole_number(variable: str, default: int, least: int, most: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (text.isdecimal() and least <= int(text) <= most):
        raise InputError(f"{variable}={text}: give a whole number from {least} to {most}, or unset it")
    return int(text)
