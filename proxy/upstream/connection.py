"""Connections to a backend, and the fast path that reads a reply without waking a task per token.

This is the one module that leans on aiohttp's internals: it gives the connector its own subclass
of the client protocol. pyproject.toml bounds the version, and tests/test_connection.py checks it.
"""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncIterable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, Self, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from proxy.core.errors import ApiError, bad_gateway

_KEEP_IDLE_S = 4  # vLLM closes idle connections after 5
_WAIT_FOR_END_S = 0.05

Body = bytes | AsyncIterable[bytes] | None


class Reader(Protocol):
    """Turns a backend's bytes into a client's."""

    stopped: bool

    def feed(self, data: bytes) -> bytes: ...


class Sink(Protocol):
    def write(self, data: bytes) -> bool:
        """Returns whether there is room for more."""

    async def drain(self) -> None:
        """Wait until there is."""


class _Discard:
    def write(self, data: bytes) -> bool:
        return True

    async def drain(self) -> None:
        pass


NO_SINK: Sink = _Discard()


class _TappedHandler(ResponseHandler):
    on_news: Callable[[], None] | None = None
    has_served = False
    has_replied = False

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data:  # aiohttp passes b"" to resume its own parser
            self.has_replied = True
            if self.on_news:
                self.on_news()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_news:
            self.on_news()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this after every read, and it would run the parser again for nothing.
        if self._reading_paused:
            super().resume_reading(resume_parser)


@dataclass(slots=True)
class _Attempt:
    handler: _TappedHandler | None = None
    reused: bool = False


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        handler: type[ResponseHandler] = _TappedHandler
        self._factory = functools.partial(handler, loop=asyncio.get_running_loop())

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        attempt = _attempt.get()
        attempt.handler = handler = cast(_TappedHandler, connection.protocol)
        attempt.reused = handler.has_served
        handler.has_served, handler.has_replied, handler.on_news = True, False, None
        return connection


class Pool:
    def __init__(self, tls: ssl.SSLContext | bool, connect_timeout: float) -> None:
        def session(**options: Any) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=_Connector(ssl=tls, **options),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=connect_timeout),
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            )

        self._reusing = session(keepalive_timeout=_KEEP_IDLE_S)
        self._single_use = session(force_close=True)

    async def close(self) -> None:
        await self._reusing.close()
        await self._single_use.close()

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], body: Body, *, reuse: bool, decode: bool
    ) -> "Reply":
        """Send a request, once more if a reused connection turns out to be dead."""
        attempt = _Attempt()
        _attempt.set(attempt)
        session = self._reusing if reuse else self._single_use
        try:
            response = await session.request(
                method, url, headers=headers, data=body, allow_redirects=False, auto_decompress=decode
            )
        except aiohttp.ClientConnectionError:
            if attempt.handler is None or not attempt.reused or attempt.handler.has_replied:
                raise
            return await self.send(method, url, headers, body, reuse=False, decode=decode)
        assert attempt.handler is not None
        return Reply(response, attempt.handler)


class Reply:
    """A backend's reply. Leaving its `with` block before the end hangs up, which stops the backend."""

    def __init__(self, response: aiohttp.ClientResponse, handler: _TappedHandler) -> None:
        self._response = response
        self._handler = handler
        self.status = response.status
        self.headers = response.headers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._response.close()

    def is_event_stream(self, asked_for_one: bool) -> bool:
        kind = self.headers.get("Content-Type", "").lower()
        return "event-stream" in kind or (asked_for_one and "json" not in kind)

    async def pump(self, reader: Reader, sink: Sink, idle_timeout: float) -> None:
        """Pass the body through `reader` to `sink`, until it ends or the reader stops."""
        await _Pump(self._response.content, self._handler, reader, sink).run(idle_timeout)

    async def read(self, limit: int, idle_timeout: float) -> bytes:
        collector = _Collector(limit)
        await self.pump(collector, NO_SINK, idle_timeout)
        if collector.stopped:
            raise bad_gateway(f"The backend's reply is larger than {limit} bytes.")
        return b"".join(collector.pieces)

    async def let_end(self) -> None:
        """Give the end of the body a moment to follow [DONE], so that the connection can be reused."""
        if not self._response.content.is_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError, OSError):
                async with asyncio.timeout(_WAIT_FOR_END_S):
                    await self._response.content.wait_eof()


class _Collector:
    def __init__(self, limit: int) -> None:
        self._room = limit
        self.pieces: list[bytes] = []
        self.stopped = False

    def feed(self, data: bytes) -> bytes:
        self.pieces.append(data)
        self._room -= len(data)
        self.stopped = self._room < 0
        return b""


class _Pump:
    """Moves bytes inside the socket's callback. Its task sleeps until there is a decision to make.

    While the sink is full nothing is taken, so aiohttp's own buffer fills and it stops reading.
    """

    __slots__ = (
        "_content",
        "_handler",
        "_has_room",
        "_last_read",
        "_loop",
        "_reader",
        "_sink",
        "_taken",
        "_wake",
    )

    def __init__(
        self, content: aiohttp.StreamReader, handler: _TappedHandler, reader: Reader, sink: Sink
    ) -> None:
        self._content, self._handler, self._reader, self._sink = content, handler, reader, sink
        self._loop = asyncio.get_running_loop()
        self._wake: asyncio.Future[None] | None = None
        self._last_read = self._loop.time()
        self._taken = 0
        self._has_room = True

    async def run(self, idle_timeout: float) -> None:
        content = self._content
        while True:
            self._move()
            if self._reader.stopped or content.at_eof():
                return
            if not self._has_room:
                await self._sink.drain()
                self._has_room, self._last_read = True, self._loop.time()
            elif content.exception() or not self._handler.connected:
                raise bad_gateway("The connection to the backend broke before the end of its reply.")
            elif (patience := self._last_read + idle_timeout - self._loop.time()) > 0:
                await self._sleep(patience)
            else:
                raise went_silent(idle_timeout)

    async def _sleep(self, seconds: float) -> None:
        self._wake = self._loop.create_future()
        timer = self._loop.call_later(seconds, self._rouse)
        self._handler.on_news = self._on_news
        try:
            await self._wake
        finally:
            timer.cancel()
            # By now the connection may be serving another request.
            if self._handler.on_news == self._on_news:
                self._handler.on_news = None

    def _on_news(self) -> None:
        try:
            moved = self._move()
        except Exception as error:
            self._handler.on_news = None
            if self._wake and not self._wake.done():
                self._wake.set_exception(error)
            return
        if not moved or not self._has_room or self._reader.stopped or self._content.is_eof():
            self._rouse()

    def _move(self) -> bool:
        """Move what has arrived. Returns False if there was nothing, or the body is broken."""
        content, reader, moved = self._content, self._reader, False
        while not content.exception():
            if self._taken >= content.total_bytes or not self._has_room or reader.stopped:
                return moved
            data = content.read_nowait()
            self._taken += len(data)
            self._last_read, moved = self._loop.time(), True
            if out := reader.feed(data):
                self._has_room = self._sink.write(out)
        return False

    def _rouse(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)


def went_silent(seconds: float) -> ApiError:
    return ApiError(504, f"The backend sent nothing for {seconds:g} seconds.")
