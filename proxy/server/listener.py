"""Serving a gateway on a socket."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong

from proxy.core.codec import dumps
from proxy.core.errors import ApiError, StartupError
from proxy.server.app import HANDLER_OPTIONS, create_app
from proxy.server.gateway import Gateway
from proxy.telemetry.logs import log

_BACKLOG = 4096


class _Connection(web.RequestHandler):
    __slots__ = ()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would answer in plain text, and log the offending header, key and all."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        cause = "a line or header is too long" if isinstance(exc, LineTooLong) else "it is not valid HTTP/1.1"
        log.info("request", http_status=status, cause=cause)
        error = ApiError(status, f"The request cannot be read: {cause}.", code="malformed_request")
        response = web.Response(status=status, body=dumps(error.envelope()), content_type="application/json")
        response.force_close()
        return response


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        raise StartupError(
            f"cannot listen on {host} port {port}: {str(error).partition(' (while')[0]}"
        ) from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.asynccontextmanager
async def serving(gateway: Gateway, listening: socket.socket) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    # Without handler_cancellation, a client that leaves would not stop the backend.
    runner = web.AppRunner(create_app(gateway), handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    manager = runner.server
    assert manager
    try:
        server = await loop.create_server(
            lambda: _Connection(manager, loop=loop, **HANDLER_OPTIONS), sock=listening, backlog=_BACKLOG
        )
        with contextlib.closing(server):
            yield
    finally:
        await runner.cleanup()
