"""A streamed reply to the client. Writes are plain calls, so a socket's callback can make them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from aiohttp import HttpVersion11, web

from proxy.server.outlet import ClientLeft

EVENT_STREAM = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx holds the tokens back
}


class WholeBody:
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


class Downstream:
    """The `headers`, of which later ones win, are read and sent with the first write."""

    def __init__(
        self,
        request: web.Request,
        response: web.StreamResponse,
        headers: Sequence[Mapping[str, str]],
        client_timeout: float,
    ) -> None:
        self._request, self._response, self._headers = request, response, headers
        self._client_timeout = client_timeout
        self._protocol = request.protocol
        self._loop = asyncio.get_running_loop()
        self._opening: asyncio.Task[None] | None = None
        self._early: list[bytes] | None = []  # what is written while the headers are being sent
        self._chunked = False
        self.last_write = self._loop.time()

    @property
    def started(self) -> bool:
        return self._opening is not None

    @property
    def is_full(self) -> bool:
        return self._protocol.writing_paused

    def write(self, data: bytes) -> bool:
        self.last_write = self._loop.time()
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
            await self._wait_on_client(self._request.writer.drain())

    async def finish(self, last: bytes) -> None:
        if not self.started:
            self.write(b"")
        await self.drain()
        await self._wait_on_client(self._response.write_eof(last))

    async def break_off(self) -> None:
        """Send what was written, then close without the end of the body."""
        await self.drain()
        if self._protocol.transport:
            self._protocol.transport.close()

    async def _wait_on_client(self, sending: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(self._client_timeout):
                await sending
        except (TimeoutError, ConnectionError):
            self._abort()
            raise ClientLeft from None

    def _abort(self) -> None:
        if self._protocol.transport:
            self._protocol.transport.abort()

    async def _open(self) -> None:
        response, request = self._response, self._request
        for headers in self._headers:
            response.headers.update(headers)
        self._chunked = response.content_length is None and request.version >= HttpVersion11
        try:
            await response.prepare(request)
        except ConnectionError:
            self._abort()
        early, self._early = self._early or [], None
        self.write(b"".join(early))
