"""How Serve's proxy hands a request to a replica. Its defaults take several times as long as a small prediction."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PREFETCHED = "boldcast.prefetched"  # in the scope, the messages that the proxy has already taken
PROXY_SETTINGS = {
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middlewares",
    "RAY_SERVE_PROXY_USE_GRPC": "1",  # in place of a Ray task for each request
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**30),  # a reply is one message
    "no_grpc_proxy": "127.0.0.1",  # gRPC would send even these calls to a user's `http_proxy`
}
LARGEST_BYTES = 2**18
PATIENCE = 0.05  # seconds; the rest of a slower body goes the usual way


class BodyPrefetch:
    """The proxy's middleware that sends a small body along with its request, so that no replica calls back for it."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and "/v1/models/" in scope["path"]:
            stated = Headers(scope=scope).get("content-length", "")
            if stated.isdecimal() and int(stated) <= LARGEST_BYTES:
                scope[PREFETCHED] = await _arriving(receive)
        await self.app(scope, receive, send)


async def _arriving(receive: Receive) -> list[Message]:
    messages: list[Message] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            while not messages or messages[-1].get("more_body"):
                messages.append(await receive())
    return messages


def middlewares() -> list[Middleware]:
    """Return the middleware for Serve's proxy, which finds this function through `PROXY_SETTINGS`."""
    return [Middleware(BodyPrefetch)]
