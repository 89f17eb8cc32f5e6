"""What every request passes first: who may call, the limits on size and load, the metrics, and errors as JSON."""

import asyncio
import ipaddress
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boldcast.errors import BoldcastError
from boldcast.network.callers import is_from_user, is_token
from boldcast.serving.arrow import ARROW
from boldcast.serving.metrics import ApiMetrics
from boldcast.serving.proxy import PREFETCHED
from boldcast.serving.refusals import Forbidden, TooLarge, TooSlow, Unauthorised, Unavailable, status_of
from boldcast.serving.settings import MEGABYTE, Settings

GUARDED = ("/v1/", "/metrics")  # the rest is the same on every server
# Serve's proxy reads ahead of the replica without a bound, so a body of unknown size has to be stopped early.
UNSTATED_BYTES = 8 * MEGABYTE
SILENCE = 60.0  # seconds that a sender may pause
ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

log = logging.getLogger("ray.serve")


def is_loopback(host: str) -> bool:
    """Return whether a host's name or address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Load:
    """Counts the requests and bytes that one replica holds."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.requests, self.bytes = settings, 0, 0

    @contextmanager
    def admit(self, usage: RequestUsage) -> Iterator[None]:
        """Count a request while the block runs, or refuse it if the replica is full."""
        if self.requests >= self.settings.max_requests:
            raise Unavailable(f"the server is overloaded, with {self.requests} requests in hand; try again shortly")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            self.bytes -= usage.bytes


@dataclass
class RequestUsage:
    """One request's share of the load, and its labels for the metrics. Routes find it in the scope, as `usage`."""

    load: Load
    bytes: int = 0
    model: str = ""
    status: int = 0

    def hold(self, count: int) -> None:
        """Reserve this many more bytes, or refuse if they do not fit beside those of other requests."""
        if self.load.bytes > self.bytes and self.load.bytes + count > self.load.settings.held_bytes:
            raise Unavailable("the server is overloaded with large requests; try again shortly")
        self.bytes += count
        self.load.bytes += count


class Gate:
    """The middleware that checks the caller and the limits, counts the request, and turns errors into JSON.

    Without a token, only the user whose uid is `owner` is answered. By default that is this process's own user.
    """

    def __init__(
        self, app: ASGIApp, settings: Settings, token_digest: str | None, metrics: ApiMetrics, owner: int | None = None
    ) -> None:
        self.owner = os.geteuid() if owner is None else owner
        self.app, self.settings, self.token_digest, self.metrics = app, settings, token_digest, metrics
        self.load = Load(settings)
        metrics.queue_depth.set_function(lambda: self.load.requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, usage = time.perf_counter(), RequestUsage(self.load)
        scope["usage"] = usage

        async def reply(message: Message) -> None:
            usage.status = message.get("status", usage.status)
            await send(message)

        try:
            await self._pass(scope, receive, reply, usage)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, BoldcastError):
                log.exception("A request failed")
                error = BoldcastError(f"the server failed with {type(error).__name__}; its --verbose log says more")
            status = status_of(error)
            detail = str(error)[:2000].encode(errors="replace").decode()
            await JSONResponse({"detail": detail}, status, ADVICE.get(status))(scope, receive, reply)
        finally:
            if _route_path(scope).startswith("/v1/"):
                self._count(scope["path"].rpartition("/")[2], usage, time.perf_counter() - start)

    async def _pass(self, scope: Scope, receive: Receive, send: Send, usage: RequestUsage) -> None:
        headers = Headers(scope=scope)
        if _route_path(scope).startswith(GUARDED):
            if self.token_digest:
                _check_token(headers, self.token_digest)
            else:
                _check_local(scope, headers)
                _check_user(scope, headers, self.owner)
        if scope["method"] != "POST":
            return await self.app(scope, receive, send)
        with self.load.admit(usage):
            await self.app(scope, self._bounded(receive, scope.pop(PREFETCHED, []), headers, usage), send)

    def _bounded(self, receive: Receive, prefetched: list[Message], headers: Headers, usage: RequestUsage) -> Receive:
        """A body is refused by its stated length or, if it states none, as soon as too much has arrived."""
        is_binary = headers.get("content-type", "").lower().startswith(("multipart/", ARROW))
        limit = self.settings.upload_bytes if is_binary else self.settings.text_bytes
        received = 0

        def allow(size: int) -> None:
            if size > limit:
                raise TooLarge(
                    f"the request is over this server's limit of {limit // MEGABYTE} MB; "
                    + ("send a shorter or smaller file" if is_binary else "send fewer rows, or send them as Arrow")
                )
            if size > UNSTATED_BYTES and "content-length" not in headers:
                raise TooLarge(f"a body over {UNSTATED_BYTES // MEGABYTE} MB must state its size; send Content-Length")
            if size > usage.bytes:
                usage.hold(size - usage.bytes)

        async def bounded() -> Message:
            nonlocal received
            message = prefetched.pop(0) if prefetched else await _next_message(receive)
            received += len(message.get("body", b""))
            allow(received)
            return message

        allow(int(headers.get("content-length", 0)))
        return bounded

    def _count(self, last_of_path: str, usage: RequestUsage, seconds: float) -> None:
        endpoint = last_of_path if last_of_path in ("encode", "decode") else "models"
        self.metrics.requests.labels(endpoint, usage.model, usage.status or 499).inc()  # 499: the client left
        self.metrics.latency.labels(endpoint, usage.model).observe(seconds)
        if usage.status >= 400:
            self.metrics.errors.labels(usage.status).inc()


def _route_path(scope: Scope) -> str:
    """The path that the routes see, which lacks any prefix that the application is served under."""
    path, prefix = scope["path"], scope.get("root_path", "")
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


async def _next_message(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(SILENCE):
            return await receive()
    except TimeoutError:
        raise TooSlow(f"nothing of the request arrived for {SILENCE:g} s; send it again") from None


def _check_token(headers: Headers, token_digest: str) -> None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not is_token(token, token_digest):
        raise Unauthorised("the token is missing or wrong; send it as `Authorization: Bearer TOKEN`")


def _check_user(scope: Scope, headers: Headers, owner: int) -> None:
    # Serve's proxy takes the client's address and port from this header, so with it the real caller is unknown.
    is_direct = "x-forwarded-for" not in headers and scope.get("client") and scope.get("server")
    if not (is_direct and is_from_user(owner, scope["client"], scope["server"])):
        raise Forbidden(
            "without a token this server answers only the user who started it, and not through a proxy; start it "
            "with BOLDCAST_TOKEN set"
        )


def _check_local(scope: Scope, headers: Headers) -> None:
    """Without a token, neither another machine nor another site's page in a local browser is answered."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    client = (scope.get("client") or ["localhost"])[0]
    if not (is_loopback(client) and is_loopback(name)) or (origin and origin.partition("://")[2] != host):
        raise Forbidden("without a token this server answers only at localhost; start it with BOLDCAST_TOKEN set")
