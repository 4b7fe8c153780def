"""Serving a gateway on a socket."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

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
    """An address at which a client can reach it. The wildcard that it may be bound to is not one."""
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.asynccontextmanager
async def serving(gateway: Gateway, listening: socket.socket) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    # Without handler_cancellation, a client that leaves would not stop the backend.
    runner = web.AppRunner(create_app(gateway), handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    manager = runner.server
    assert manager
    connections = Connections(gateway)
    try:
        server = await loop.create_server(
            lambda: Connection(manager, connections, **HANDLER_OPTIONS), sock=listening, backlog=_BACKLOG
        )
        with contextlib.closing(server):
            yield
    finally:
        await runner.cleanup()
