"""A streamed reply to the client. Writes are plain calls, so a socket's callback can make them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

from aiohttp import HttpVersion11, web

from proxy.server.exchange import Exchange

_EVENT_STREAM = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx holds the tokens back
}


class ClientLeft(Exception):
    """The connection is closed, or must be. Nothing more can be said on it."""


class Downstream:
    """The headers go out with the first write, so until then an error can still be an HTTP status."""

    def __init__(self, exchange: Exchange, status: int = 200) -> None:
        self._exchange = exchange
        self._protocol = exchange.request.protocol
        self._loop = asyncio.get_running_loop()
        self._response = web.StreamResponse(status=status)
        self._opening: asyncio.Task[None] | None = None
        self._early: list[bytes] | None = []  # what is written while the headers are being sent
        self._chunked = False
        self._last_write = self._loop.time()

    @property
    def started(self) -> bool:
        return self._opening is not None

    def write(self, data: bytes) -> bool:
        self._last_write = self._loop.time()
        if self._early is not None:
            self._early.append(data)
            self._opening = self._opening or self._loop.create_task(self._open())
            return False
        transport = self._protocol.transport
        if data and transport is not None and not transport.is_closing():
            transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        return not self._protocol.writing_paused

    async def drain(self) -> None:
        if self._opening:
            await asyncio.shield(self._opening)
        if self._protocol.writing_paused:
            await self._wait_on_client(self._exchange.request.writer.drain())

    async def finish(self, last: bytes) -> web.StreamResponse:
        if not self.started:
            self.write(b"")
        await self.drain()
        await self._wait_on_client(self._response.write_eof(last))
        return self._response

    async def break_off(self) -> web.StreamResponse:
        """Send what was written, then close without the end of the body."""
        await self.drain()
        if self._protocol.transport:
            self._protocol.transport.close()
        return self._response

    async def _wait_on_client(self, sending: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(self._exchange.settings.client_timeout):
                await sending
        except (TimeoutError, ConnectionError):
            self._abort()
            raise ClientLeft from None

    def _abort(self) -> None:
        if self._protocol.transport:
            self._protocol.transport.abort()

    def _headers(self) -> dict[str, str]:
        return {}

    async def _open(self) -> None:
        response, request = self._response, self._exchange.request
        response.headers.extend(self._exchange.reply_headers)
        response.headers.update(self._headers())
        self._chunked = response.content_length is None and request.version >= HttpVersion11
        try:
            await response.prepare(request)
        except ConnectionError:
            self._abort()
        early, self._early = self._early or [], None
        self.write(b"".join(early))


class EventStream(Downstream):
    """An event stream, with a sign of life whenever it has been silent. Use it in a `with` block."""

    def __init__(self, exchange: Exchange, heartbeat: Callable[[], bytes]) -> None:
        super().__init__(exchange)
        self._heartbeat = heartbeat
        self._interval = exchange.settings.heartbeat
        self._timer = self._loop.call_later(self._interval, self._beat)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    async def finish(self, last: bytes) -> web.StreamResponse:
        self._timer.cancel()
        return await super().finish(last)

    def _headers(self) -> dict[str, str]:
        return _EVENT_STREAM

    def _beat(self) -> None:
        wait = self._last_write + self._interval - self._loop.time()
        if wait < 0.001:  # timers are no finer than this
            wait = self._interval
            if not self._protocol.writing_paused:
                self.write(self._heartbeat())
        self._timer = self._loop.call_later(wait, self._beat)
