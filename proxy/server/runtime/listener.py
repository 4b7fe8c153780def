"""Serving a gateway on a socket."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aiohttp import web

from proxy.core.errors import StartupError
from proxy.server.app import HANDLER_OPTIONS, create_app
from proxy.server.gateway import Gateway
from proxy.server.http.connections import Connection, Connections

_BACKLOG = 4096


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


def _skip_router_for_fixed_paths(app: web.Application, manager: web.Server) -> None:
    """One lookup finds such a path's handler, at less cost than aiohttp's router."""
    route = manager.request_handler
    handlers: dict[tuple[str, str], Callable[[Any], Awaitable[web.StreamResponse]]] = {
        (each.method, each.resource.canonical): each.handler
        for each in app.router.routes()
        if isinstance(each.resource, web.PlainResource)
    }

    def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        if "Expect" in request.headers:  # only the router answers this header
            return route(request)
        return handlers.get((request.method, request.raw_path), route)(request)

    manager.request_handler = handle


@contextlib.asynccontextmanager
async def serving(gateway: Gateway, listening: socket.socket) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    # Without handler_cancellation, a client that leaves would not stop the backend.
    runner = web.AppRunner(create_app(gateway), handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    manager = runner.server
    assert manager
    _skip_router_for_fixed_paths(runner.app, manager)
    connections = Connections(gateway)
    try:
        server = await loop.create_server(
            lambda: Connection(manager, connections, **HANDLER_OPTIONS), sock=listening, backlog=_BACKLOG
        )
        with contextlib.closing(server):
            yield
    finally:
        await runner.cleanup()
