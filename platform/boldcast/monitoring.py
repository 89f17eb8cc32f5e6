"""A job's Prometheus metrics. The driver counts them, and serves them only if `$BOLDCAST_METRICS_PORT` is set."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from boldcast.errors import InputError

LINGER_SECONDS = 10  # for one more scrape, which gets the final values

REGISTRY = CollectorRegistry()
STIMULUS_SECONDS = Counter(
    "boldcast_stimulus_seconds", "Seconds of stimulus extracted, summed over features.", registry=REGISTRY
)
CACHE_HITS = Counter("boldcast_cache_hits", "Items that a cache already held.", ["cache"], registry=REGISTRY)
CACHE_MISSES = Counter("boldcast_cache_misses", "Items that had to be computed.", ["cache"], registry=REGISTRY)
FITS = Counter("boldcast_fits", "Fits that have ended.", ["outcome"], registry=REGISTRY)
FITS_WAITING = Gauge("boldcast_fits_waiting", "Fits that are queued or running.", registry=REGISTRY)
TRAINING_LOSS = Gauge("boldcast_training_loss", "The loss of the latest saved epoch.", ["model"], registry=REGISTRY)


def count_cache(cache: str, wanted: int, missing: int) -> None:
    CACHE_HITS.labels(cache).inc(wanted - missing)
    CACHE_MISSES.labels(cache).inc(missing)


def is_wanted() -> bool:
    return bool(os.environ.get("BOLDCAST_METRICS_PORT"))


@contextmanager
def serving_metrics() -> Iterator[None]:
    if not is_wanted():
        yield
        return
    port = _whole_number("BOLDCAST_METRICS_PORT", 0, 1, 65535)
    linger = _whole_number("BOLDCAST_METRICS_LINGER", LINGER_SECONDS, 0, 3600)
    host = os.environ.get("BOLDCAST_METRICS_HOST") or "127.0.0.1"
    for cache in ("features", "fits"):  # Prometheus sees no increase in a series that it never saw at zero
        count_cache(cache, 0, 0)
    for outcome in ("done", "failed"):
        FITS.labels(outcome)
    try:
        server, _ = start_http_server(port, host, REGISTRY)
    except OSError as error:
        raise InputError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); "
            "change BOLDCAST_METRICS_PORT or BOLDCAST_METRICS_HOST"
        ) from None
    try:
        yield
    except (KeyboardInterrupt, InputError):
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
