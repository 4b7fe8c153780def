"""A backend's reply, on the connection that carries it."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Self

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDictProxy

from proxy.core.errors import bad_gateway
from proxy.upstream.http.pump import Outlet, Pump, Reader, Tap

_WAIT_FOR_END_S = 0.05


class _Discard:
    def write(self, data: bytes) -> bool:
        return True

    async def drain(self) -> None:
        pass


NO_OUTLET: Outlet = _Discard()


class BackendResponse:
    """Leaving its `with` block before the end hangs up, which stops the backend."""

    status: int
    headers: CIMultiDictProxy[str]
    _content: aiohttp.StreamReader

    def __init__(self, connection: Connection, tap: Tap) -> None:
        self._connection, self._tap = connection, tap
        self._pump: Pump | None = None
        self.upload: asyncio.Task[None] | None = None  # sends a body that is large or still arriving
        self.on_close: Callable[[bool], None] | None = None  # is told, once, whether that was a hang-up

    def begin(self, status: int, headers: CIMultiDictProxy[str], content: aiohttp.StreamReader) -> Self:
        self.status, self.headers, self._content = status, headers, content
        # A connection with part of the request still to send cannot carry another.
        transport = self._connection.transport
        is_sent = self.upload is None or self.upload.done()
        # An error may have been written before the request arrived, with the real reply still to come.
        if status < 400 and is_sent and transport and not transport.get_write_buffer_size():
            content.on_eof(self._return_to_pool)
        return self

    def _return_to_pool(self) -> None:
        self._tap.is_idle = True
        self._connection.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.upload:
            self.upload.cancel()
        # A polite close would wait for unsent bytes and for the peer's TLS goodbye, and the backend would
        # go on generating. A connection that went back to the pool has no transport.
        if transport := self._connection.transport:
            transport.abort()
        if on_close := self.on_close:
            self.on_close = None
            on_close(not self._content.is_eof())
        self._connection.close()
        self._pump = None

    def is_event_stream(self, asked_for_one: bool) -> bool:
        kind = self.headers.get("Content-Type", "").lower()
        return "event-stream" in kind or (asked_for_one and "json" not in kind)

    async def pump(self, reader: Reader, outlet: Outlet, idle_timeout: float) -> None:
        """Pass the body through `reader` to `outlet`, until it ends or the reader stops.

        A reader that has stopped may be started again, and a second call then goes on from there.
        """
        self._pump = self._pump or Pump(
            self._content, self._tap, reader, outlet, is_plain="Content-Encoding" not in self.headers
        )
        await self._pump.run(idle_timeout)

    def read_if_arrived(self, limit: int, charge: Callable[[int], None]) -> bytes | None:
        """The whole body, if there is no need to wait for it. A small one arrives with its headers."""
        content = self._content
        has_arrived = content.is_eof() and not content.exception() and self._tap.dropped is not content
        if not has_arrived or content.total_bytes > limit:
            return None
        charge(len(body := content.read_nowait()))
        return body

    async def read(
        self, limit: int, idle_timeout: float, charge: Callable[[int], None] | None = None
    ) -> bytes:
        """The whole body. `charge` is told the size of each piece, and may raise ApiError."""
        body = await self.read_start(limit + 1, idle_timeout, charge)
        if len(body) > limit:
            raise bad_gateway(f"The backend's reply is larger than {limit} bytes.")
        return body

    async def read_start(
        self, size: int, idle_timeout: float, charge: Callable[[int], None] | None = None
    ) -> bytes:
        collector, content = _Collector(size, charge), self._content
        if content.is_eof() and not content.exception():
            collector.feed(content.read_nowait())
        if not content.at_eof() or self._tap.dropped is content:
            await self.pump(collector, NO_OUTLET, idle_timeout)
        return b"".join(collector.pieces)[:size]

    async def let_end(self) -> None:
        """Give the end of the body a moment to follow [DONE], so that the connection can be reused."""
        if not self._content.is_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError, OSError):
                async with asyncio.timeout(_WAIT_FOR_END_S):
                    await self._content.wait_eof()


class _Collector:
    def __init__(self, size: int, charge: Callable[[int], None] | None) -> None:
        self._room, self._charge = size, charge
        self.pieces: list[bytes] = []
        self.stopped = False

    def feed(self, data: bytes) -> bytes:
        if self._charge:
            self._charge(len(data))
        self.pieces.append(data)
        self._room -= len(data)
        self.stopped = self._room <= 0
        return b""
