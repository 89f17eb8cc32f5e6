"""A Ray Serve endpoint that reads nothing and answers nothing, with its access log off."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from boldcast.engine.cluster.connection import connected
from boldcast.job.schema import Resources
from boldcast.serving.app import LOGGING
from boldcast.serving.proxy import PROXY_SETTINGS
from served import free_port


@contextmanager
def beside_ours() -> Iterator[None]:
    """At /empty of the Serve that this process is running."""
    from ray import serve

    @serve.deployment(ray_actor_options={"num_cpus": 0}, logging_config=LOGGING)
    class Empty:
        async def __call__(self) -> str:
            return ""

    serve.run(Empty.bind(), name="empty", route_prefix="/empty")
    try:
        yield
    finally:
        serve.delete("empty")


@contextmanager
def as_ray_ships_it() -> Iterator[int]:
    """On a Ray of its own, without our settings for the proxy. Yields its port."""
    port, environment = free_port(), {name: value for name, value in os.environ.items() if name not in PROXY_SETTINGS}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__, str(port)], env=environment, **pipes) as process:
        process.stdout.readline()
        yield port


if __name__ == "__main__":
    from ray import serve

    with connected(Resources()):
        serve.start("HeadOnly", {"host": "127.0.0.1", "port": int(sys.argv[1])}, logging_config=LOGGING)
        with beside_ours():
            print("ready", flush=True)
            sys.stdin.read()
