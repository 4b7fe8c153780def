"""Clients' connections between requests: how long they may take to ask, and how many may stay open.

This module leans on the internals of aiohttp's RequestHandler. tests/test_clients.py checks each use.
"""

import asyncio
import os
import sys
from typing import Any, Protocol, cast

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import StreamReader
from aiohttp.web_protocol import _ErrInfo

from proxy.core.codec import dumps
from proxy.core.errors import ApiError, own_fault
from proxy.server import headers
from proxy.server.gateway import Gateway
from proxy.telemetry.logs import log

_FILES_FOR_OTHER_USES = 64
_LARGE_READ_BYTES = 16 * 1024
_COPIES_OF_A_READ = 4
_MOST_KEPT_BYTES_IF_EMBEDDED = 48 * 1024  # a program that embeds thinkgate owns the connections
_BYTES_OF_A_CONNECTION = 16 * 1024


class Upgraded(Protocol):
    """What reads a connection once it has become a WebSocket."""

    def close_if_idle(self) -> bool: ...


class Connections:
    """Idle connections are closed, the oldest first, so that they never take what requests need."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        # A connection that runs a request needs a second file descriptor, for the backend.
        limits = gateway.snapshot.limits
        files = limits.connections if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")
        self._most = min(limits.connections, max(1, (files - _FILES_FOR_OTHER_USES) // 2))
        self._most_head_bytes = limits.head_bytes
        self._open: dict[Connection, None] = {}
        self._asking: dict[Connection, tuple[asyncio.TimerHandle, int]] = {}  # a timer, and bytes so far
        self._pipelined: dict[Connection, int] = {}  # the bytes that wait behind a running request
        self._kept: dict[Connection, int] = {}  # the memory of the last head, which aiohttp keeps while idle
        self._head_bytes = self._pipelined_bytes = self._kept_bytes = 0

    def add(self, connection: "Connection") -> None:
        if len(self._open) >= self._most:
            self._make_room()
        self._open[connection] = None
        self.expect_head(connection, 0)
        if not self.gateway.snapshot.headroom.spares(_BYTES_OF_A_CONNECTION):
            self._close(connection)

    def remove(self, connection: "Connection") -> None:
        self._open.pop(connection, None)
        self.got_head(connection)
        self.forget_pipelined(connection)
        self._kept_bytes -= self._kept.pop(connection, 0)

    def may_keep_head(self, connection: "Connection", size: int) -> bool:
        self._kept_bytes -= self._kept.pop(connection, 0)
        if has_room := connection in self._open and self._kept_bytes + size <= self._most_head_bytes:
            self._kept[connection] = size
            self._kept_bytes += size
        return has_room

    def count_pipelined(self, connection: "Connection", received: int) -> None:
        self._pipelined[connection] = self._pipelined.get(connection, 0) + received
        self._pipelined_bytes += received
        if self._pipelined_bytes > self._most_head_bytes:
            self._close(max(self._pipelined, key=self._pipelined.__getitem__))

    def forget_pipelined(self, connection: "Connection") -> int:
        self._pipelined_bytes -= (size := self._pipelined.pop(connection, 0))
        return size

    def expect_head(self, connection: "Connection", received: int) -> None:
        """Count more bytes of an unfinished head. The first call starts its `header_timeout`."""
        timer, size = self._asking.get(connection, (None, 0))
        if timer is None:
            timeout = self.gateway.settings.header_timeout
            timer = asyncio.get_running_loop().call_later(timeout, self._close, connection)
        self._asking[connection] = (timer, size + received)
        self._head_bytes += received
        if self._head_bytes > self._most_head_bytes:
            self._close(connection)

    def got_head(self, connection: "Connection") -> None:
        if waiting := self._asking.pop(connection, None):
            waiting[0].cancel()
            self._head_bytes -= waiting[1]

    def _make_room(self) -> None:
        """An idle WebSocket goes last, because its client loses the responses that only it remembers."""
        idle = (
            next(iter(self._asking), None)
            or next((each for each in self._open if each.is_idle), None)
            or next((each for each in self._open if each.socket and each.socket.close_if_idle()), None)
        )
        if idle:
            self._close(idle)

    def _close(self, connection: "Connection") -> None:
        self.remove(connection)
        connection.force_close()


class Connection(web.RequestHandler):
    __slots__ = ("_all", "_latest_body", "has_dropped_a_body")

    def __init__(self, manager: web.Server, connections: Connections, **options: Any) -> None:
        super().__init__(manager, loop=asyncio.get_running_loop(), **options)
        self._all = connections
        self._latest_body: StreamReader | None = None
        self.has_dropped_a_body = False  # memory was short, so the request must get a 503

    @property
    def is_idle(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    @property
    def socket(self) -> Upgraded | None:
        return cast(Upgraded | None, self._payload_parser)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._all.add(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._all.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Many connections can each bring a large read before any handler runs, so this asks for room."""
        headroom, size = self._all.gateway.snapshot.headroom, len(data) * _COPIES_OF_A_READ
        if not data or headroom.admits(size):
            self._receive(data)
        elif self._is_in_body or headroom.spares(size):
            self._receive(data)
            self._drop_body()
        elif self.transport:
            self.transport.abort()

    @property
    def _is_in_body(self) -> bool:
        return self._latest_body is not None and not self._latest_body.is_eof()

    def _drop_body(self) -> None:
        """Discard what has arrived of a body. The connection stays open, so the client can be sent a 503."""
        body = self._latest_body
        if body is not None and not body.at_eof() and body._read_nowait(-1):
            self.has_dropped_a_body = True

    def may_keep_head(self, size: int) -> bool:
        return self._all.may_keep_head(self, size)

    def _receive(self, data: bytes) -> None:
        requests, body = self._request_count, self._latest_body
        is_in_body, was_busy = self._is_in_body, self._request_in_progress
        super().data_received(data)
        if len(self._messages) > 1 or (was_busy and data and not is_in_body and not self.socket):
            self._all.count_pipelined(self, len(data))
        elif len(data) > _LARGE_READ_BYTES and self._request_count > requests:
            # What is neither this request's head nor its body is the start of the next one.
            message, content = self._messages[-1]
            head = headers.size_of(getattr(message, "raw_headers", ()))
            if (rest := len(data) - head - getattr(content, "total_bytes", 0)) > _LARGE_READ_BYTES:
                self._all.count_pipelined(self, rest)
        if self.transport is None:
            return
        if self._request_count > requests:
            self._all.got_head(self)
            message, self._latest_body = self._messages[-1]
            if body is not None and isinstance(message, _ErrInfo) and not body.is_eof():
                # aiohttp would leave the handler waiting for the rest of a body that it cannot parse.
                body.set_exception(web.RequestPayloadError())
                body.feed_eof()
                self.close()
        elif data and not is_in_body and (self.is_idle or not requests):
            self._all.expect_head(self, len(data))

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would answer in plain text, and log the offending header, key and all."""
        if status != 400:
            super().handle_error(request, status, exc, message)  # logs it, and raises if it is too late
            return _as_json(own_fault())
        cause = "a line or header is too long" if isinstance(exc, LineTooLong) else "it is not valid HTTP/1.1"
        log.info("request", http_status=status, cause=cause)
        return _as_json(ApiError(status, f"The request cannot be read: {cause}.", code="malformed_request"))

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        if isinstance(resp, Exception):  # aiohttp's own refusal, as of `Expect: foo` or `OPTIONS *`
            log.info("request", http_status=resp.status, cause=resp.reason)
            cause = "only `Expect: 100-continue` is supported" if resp.status == 417 else resp.reason
            resp = _as_json(
                ApiError(resp.status, f"The request is refused: {cause}.", code="malformed_request")
            )
        if self.has_dropped_a_body:
            resp.force_close()
        finished = await super().finish_response(request, resp, start_time)
        content = request.content
        if not content.at_eof() and content.is_eof() and not content.exception():
            content.read_nowait()  # An idle connection would keep a body that nobody read.
        # Nothing waits in line any more. What is left is a running request or an unfinished head.
        if len(self._messages) <= 1 and (size := self._all.forget_pipelined(self)) and not self._messages:
            self._all.expect_head(self, size)
        return finished


def _as_json(error: ApiError) -> web.Response:
    response = web.Response(
        status=error.status, body=dumps(error.envelope()), content_type="application/json"
    )
    response.force_close()
    return response


def may_keep_head(request: web.Request, size: int) -> bool:
    """Whether the connection may stay open, given that it will keep `size` bytes for these headers."""
    if isinstance(request.protocol, Connection):
        return request.protocol.may_keep_head(size)
    return size <= _MOST_KEPT_BYTES_IF_EMBEDDED
