"""Writing a reply to an HTTP client. Writes are plain calls, so a socket's callback can make them.

A request is running until its last byte has been handed to the kernel. The gate makes the transport
pause whenever it has any bytes left to send, so that "not paused" means "all sent".
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter

from proxy.core.errors import ApiError
from proxy.server.outlet import ClientLeft
from proxy.telemetry.headroom import Headroom, no_room
from proxy.telemetry.record import Record
from proxy.upstream.http.alarms import shared_alarms

UNBUFFERED = {
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx holds the tokens back
}

# A write stays in memory until the client reads it, so one larger than this asks for room first.
LARGE_WRITE_BYTES = 16 * 1024

_CHECKS_PER_TIMEOUT = 4


async def until_sent(writer: AbstractStreamWriter) -> None:
    """Wait until all that was written has gone out, or the client has left."""
    with contextlib.suppress(ConnectionError):
        await writer.drain()


class ClientTimeout:
    """Waits for a client to read, and drops one that has read nothing for `timeout` seconds."""

    __slots__ = ("_alarms", "_protocol", "_record", "_stalls", "_timeout", "_unsent")

    def __init__(self, protocol: web.RequestHandler, record: Record, timeout: float) -> None:
        self._protocol, self._record, self._timeout = protocol, record, timeout
        self._alarms = shared_alarms(asyncio.get_running_loop(), timeout / _CHECKS_PER_TIMEOUT)

    async def wait(self, sending: Awaitable[None]) -> None:
        """Raises ConnectionError if the client leaves, or is dropped, before all is sent."""
        self._unsent = self._stalls = 0
        self._alarms.set(self._check)
        try:
            await sending
        finally:
            self._alarms.cancel(self._check)
        if self._protocol.transport is None and self._protocol.writing_paused:
            raise ConnectionResetError

    def _check(self) -> None:
        if not (transport := self._protocol.transport):
            return
        unsent = transport.get_write_buffer_size()
        self._unsent, self._stalls = unsent, 0 if unsent < self._unsent else self._stalls + 1
        if self._stalls < _CHECKS_PER_TIMEOUT:
            self._alarms.set(self._check)
        else:
            message = f"The client read nothing for {self._timeout:g} seconds."
            self._record.end_with(ApiError(408, message, code="client_timeout"))
            transport.abort()


class WholeResponse(web.Response):
    """A reply in one piece. aiohttp writes it after the handler has returned."""

    def __init__(
        self,
        body: bytes,
        status: int,
        headers: Mapping[str, str],
        record: Record,
        client_timeout: ClientTimeout,
    ) -> None:
        super().__init__(body=body, status=status, headers=headers)
        self._record, self._client_timeout = record, client_timeout

    async def write_eof(self, data: bytes = b"") -> None:
        await self._client_timeout.wait(super().write_eof())
        self._record.note_sent(self.status)
        self._body = None  # aiohttp keeps the last response for as long as the connection idles


class BodyOutlet:
    """The outlet of a reply that does not stream. Only its end is written."""

    last_write, started, is_full = 0.0, False, False

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send

    def write(self, data: bytes) -> bool:
        return True

    async def drain(self) -> None:
        pass

    async def finish(self, last: bytes) -> None:
        self._send(last)


class StreamOutlet:
    """The outlet of a stream. The `headers`, of which later ones win, are read at the first write."""

    __slots__ = (
        *("_chunked", "_early", "_headers", "_headroom", "_loop", "_opening", "_owed"),
        *("_client_timeout", "_protocol", "_record", "_request", "_response", "last_write"),
    )

    def __init__(
        self,
        request: web.Request,
        response: web.StreamResponse,
        headers: Sequence[Mapping[str, str]],
        record: Record,
        client_timeout: ClientTimeout,
        headroom: Headroom,
    ) -> None:
        self._headroom = headroom
        self._request, self._response, self._headers = request, response, headers
        self._record, self._client_timeout = record, client_timeout
        self._protocol = request.protocol
        self._loop = asyncio.get_running_loop()
        self._opening: asyncio.Task[None] | None = None
        self._early: list[bytes] | None = []  # what is written while the headers are being sent
        self._chunked = False
        self._owed: int | None = None  # the bytes still to write, where the headers gave a length
        self.last_write = self._loop.time()

    @property
    def started(self) -> bool:
        return self._opening is not None

    @property
    def is_full(self) -> bool:
        return self._protocol.writing_paused

    def write(self, data: bytes) -> bool:
        self.last_write = self._loop.time()
        if len(data) > LARGE_WRITE_BYTES and not self._has_room_for(data):
            return False
        if self._early is not None:
            self._early.append(data)
            self._opening = self._opening or self._loop.create_task(self._open())
            return False
        transport = self._protocol.transport
        if transport is not None and not transport.is_closing():
            if self._chunked:
                transport.write(data and b"%x\r\n%b\r\n" % (len(data), data))
            else:
                transport.write(data)
                self._count_down(len(data))
        return not self._protocol._paused  # `writing_paused` would cost a call for every token

    async def drain(self) -> None:
        if self._opening and not self._opening.done():
            await asyncio.shield(self._opening)
        if self._protocol.writing_paused:
            # Cancelling aiohttp's future, as the drain's deadline would, cancels every later wait too.
            await self._wait_on_client(asyncio.shield(until_sent(self._request.writer)))
            self._count_down(0)

    async def finish(self, last: bytes) -> None:
        if not self.started:
            self.write(b"")
        await self.drain()
        if len(last) > LARGE_WRITE_BYTES and not self._has_room_for(last):
            raise ClientLeft
        await self._wait_on_client(self._response.write_eof(last))
        self._record.note_sent(self._response.status)

    async def break_off(self) -> None:
        """Send what was written, then close without the end of the body."""
        await self.drain()
        self._record.note_sent(self._response.status)
        if self._protocol.transport:
            self._protocol.transport.close()

    def _has_room_for(self, data: bytes) -> bool:
        """With no room, it closes the connection: skipping the write would leave a gap in the stream."""
        if not (has_room := self._headroom.spares(len(data))):
            self._record.end_with(no_room())
            self._abort()
        return has_room

    def _count_down(self, written: int) -> None:
        """A client that knows the length may hang up once it has that much, and has not left early."""
        if self._owed is not None:
            self._owed -= written
            if self._owed <= 0 and not self._protocol.writing_paused:
                self._record.note_sent(self._response.status)

    async def _wait_on_client(self, sending: Awaitable[None]) -> None:
        try:
            await self._client_timeout.wait(sending)
        except ConnectionError:
            self._abort()
            raise ClientLeft from None

    def _abort(self) -> None:
        if self._protocol.transport:
            self._protocol.transport.abort()

    async def _open(self) -> None:
        response, request = self._response, self._request
        for headers in self._headers:
            response.headers.update(headers)
        has_no_body = request.method == "HEAD" or response.status in (204, 304)
        self._owed = 0 if has_no_body else response.content_length
        self._chunked = self._owed is None and request.version >= HttpVersion11
        if self._owed is None and not self._chunked:
            response.force_close()  # HTTP/1.0 has no other way to mark the end
        try:
            await response.prepare(request)
        except ConnectionError:
            self._abort()
        early, self._early = self._early or [], None
        self.write(b"".join(early))
