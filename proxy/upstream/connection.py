"""Connections to a backend, and its replies."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, cast

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from proxy.core.errors import bad_gateway
from proxy.upstream.pump import Pump, Reader, Sink, Tap, install_taps

_KEEP_IDLE_S = 4  # vLLM closes idle connections after 5
_WAIT_FOR_END_S = 0.05
_READ_AHEAD_BYTES = 16 * 1024  # a stream whose client has stalled buffers twice this, and one more read

Body = bytes | AsyncIterable[bytes] | None


class _Discard:
    def write(self, data: bytes) -> bool:
        return True

    async def drain(self) -> None:
        pass


NO_SINK: Sink = _Discard()


@dataclass(slots=True)
class _Attempt:
    tap: Tap | None = None
    reused: bool = False


# aiohttp does not say which connection a request got, nor whether that had been used before. So `Pool.send`
# leaves an attempt here, and the connector, which runs in the same task, fills it in.
_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        install_taps(self)

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        attempt = _attempt.get()
        attempt.tap = tap = cast(Tap, connection.protocol)
        attempt.reused = tap.has_served
        tap.has_served, tap.has_replied = True, False
        return connection


class Pool:
    def __init__(self, tls: ssl.SSLContext | bool, connect_timeout: float, proxy: URL | None = None) -> None:
        def session(**options: Any) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=_Connector(ssl=tls, **options),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=connect_timeout),
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                proxy=proxy,
                read_bufsize=_READ_AHEAD_BYTES,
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
            if attempt.tap is None or not attempt.reused or attempt.tap.has_replied:
                raise
            return await self.send(method, url, headers, body, reuse=False, decode=decode)
        tap, attempt.tap = attempt.tap, None  # the context outlives the request, in a pooled connection
        assert tap is not None
        return Reply(response, tap)


class Reply:
    """A backend's reply. Leaving its `with` block before the end hangs up, which stops the backend."""

    def __init__(self, response: aiohttp.ClientResponse, tap: Tap) -> None:
        self._response = response
        self._tap = tap
        self._pump: Pump | None = None
        self.status = response.status
        self.headers = response.headers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._response.close()
        self._pump = None

    def is_event_stream(self, asked_for_one: bool) -> bool:
        kind = self.headers.get("Content-Type", "").lower()
        return "event-stream" in kind or (asked_for_one and "json" not in kind)

    async def pump(self, reader: Reader, sink: Sink, idle_timeout: float) -> None:
        """Pass the body through `reader` to `sink`, until it ends or the reader stops.

        A reader that has stopped may be started again, and a second call then goes on from there.
        """
        self._pump = self._pump or Pump(self._response, self._tap, reader, sink)
        await self._pump.run(idle_timeout)

    async def read(self, limit: int, idle_timeout: float, hold: Callable[[int], None] | None = None) -> bytes:
        """The whole body. `hold` is told the size of each piece, and may raise ApiError."""
        body = await self.read_start(limit + 1, idle_timeout, hold)
        if len(body) > limit:
            raise bad_gateway(f"The backend's reply is larger than {limit} bytes.")
        return body

    async def read_start(
        self, size: int, idle_timeout: float, hold: Callable[[int], None] | None = None
    ) -> bytes:
        collector, content = _Collector(size, hold), self._response.content
        if content.is_eof() and not content.exception():
            collector.feed(content.read_nowait())
        if not content.at_eof():
            await self.pump(collector, NO_SINK, idle_timeout)
        return b"".join(collector.pieces)[:size]

    async def let_end(self) -> None:
        """Give the end of the body a moment to follow [DONE], so that the connection can be reused."""
        if not self._response.content.is_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError, OSError):
                async with asyncio.timeout(_WAIT_FOR_END_S):
                    await self._response.content.wait_eof()


class _Collector:
    def __init__(self, size: int, hold: Callable[[int], None] | None) -> None:
        self._room, self._hold = size, hold
        self.pieces: list[bytes] = []
        self.stopped = False

    def feed(self, data: bytes) -> bytes:
        if self._hold:
            self._hold(len(data))
        self.pieces.append(data)
        self._room -= len(data)
        self.stopped = self._room <= 0
        return b""
