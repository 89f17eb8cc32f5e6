"""The Serve application. A Serve configuration names it as `boldcast.serving.app:build`."""

import os
from collections.abc import Mapping
from typing import Any

from ray import serve

from boldcast.engine.cluster.internals import HEAD_NODE
from boldcast.network.callers import digest, read_token
from boldcast.options import parse
from boldcast.serving.replicas import UPLOADS_AT_ONCE, Api, Extractors
from boldcast.serving.settings import Settings

LOGGING = {"enable_access_log": False, "log_level": "WARNING"}
# Each hand-over between threads, and each collection that walks torch's objects, costs as much as a small prediction.
QUICK = {"RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0", "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1"}
# Only the machine that a caller is on knows whose socket is calling, and the server listens on the head.
ON_HEAD: dict[str, Any] = {"resources": {HEAD_NODE: 0.001}}
WATCHED: dict[str, Any] = {"health_check_period_s": 2, "health_check_timeout_s": 60, "logging_config": LOGGING}


def build(args: Mapping[str, Any]) -> serve.Application:
    """Return the application for a Serve configuration, whose `args` are the fields of `Settings`."""
    return application(parse(Settings, dict(args), "args"), {})


def application(settings: Settings, environment: dict[str, str]) -> serve.Application:
    """Return the API replicas, bound to their extractors. `environment` is added to each replica's own."""
    token = read_token()
    extractors = serve.deployment(Extractors).options(
        ray_actor_options={"num_cpus": settings.extractor_cpus, "num_gpus": settings.extractor_gpus},
        autoscaling_config={
            "min_replicas": 1,
            "max_replicas": settings.extractors,
            "target_ongoing_requests": 2,
            "upscale_delay_s": 5,
        },
        max_ongoing_requests=UPLOADS_AT_ONCE + 1,
        # Half of the places at most, so that a queue of films leaves room for requests with ready features.
        max_queued_requests=max(1, settings.max_requests // 2),
        **WATCHED,
    )
    api = serve.deployment(serve.ingress()(Api)).options(
        num_replicas=settings.replicas,
        ray_actor_options={"num_cpus": 0, "runtime_env": {"env_vars": QUICK}} | ({} if token else ON_HEAD),
        # Serve's proxy keeps the whole body of a request that waits there. So requests go on to the gate, which
        # refuses them at once if they are too many or too large.
        max_ongoing_requests=4 * settings.max_requests + 256,
        max_queued_requests=max(64, settings.max_requests),
        **WATCHED,
    )
    return api.bind(
        settings, environment, token and digest(token), os.geteuid(), extractors.bind(settings, environment)
    )
