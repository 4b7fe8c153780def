"""The fast path: a reply's bytes move on inside the socket's callback, and no task wakes per token.

A model server sends one HTTP chunk for each token. A read that is exactly one whole chunk also skips
aiohttp's parser. This leans on aiohttp's internals, so pyproject.toml bounds its version, and
tests/test_connection.py checks the assumptions.
"""

import asyncio
import functools
from typing import Protocol

import aiohttp
from aiohttp.client_proto import ResponseHandler

from proxy.core.errors import ApiError, bad_gateway
from proxy.telemetry.headroom import headroom_under, no_room

_LF = ord("\n")
_LONGEST_FAST_READ_BYTES = 2048  # a longer read takes the slow path, which asks for room
_COPIES_OF_A_READ = 3


class Reader(Protocol):
    """Turns a backend's bytes into a client's, as a Generation does."""

    @property
    def stopped(self) -> bool: ...

    def feed(self, data: bytes) -> bytes: ...


class Outlet(Protocol):
    def write(self, data: bytes) -> bool:
        """Returns whether there is room for more."""

    async def drain(self) -> None:
        """Wait until there is."""


class Tap(ResponseHandler):
    """aiohttp's client protocol, which also tells a pump of each read."""

    pump: "Pump | None" = None
    between_chunks = False  # aiohttp's parser has nothing pending, and expects a chunk's size next
    ended_a_line = False
    has_replied = False
    is_idle = False  # it is in the pool, so whatever arrives answers no request
    headroom = headroom_under(None)
    dropped: aiohttp.StreamReader | None = None  # a body that was cut short for lack of memory

    def data_received(self, data: bytes) -> None:
        pump = self.pump
        if self.between_chunks and pump and len(data) <= _LONGEST_FAST_READ_BYTES:
            # One whole HTTP chunk would leave the parser just as it is, so it need not see it.
            inside = data[data.find(_LF) + 1 : -2]
            if inside and data == b"%x\r\n%b\r\n" % (len(inside), inside):
                pump.on_bytes(inside)
                return
        self.between_chunks = False
        if self.is_idle and data:
            self.abort()
            return
        if data and not self.headroom.allows(len(data) * _COPIES_OF_A_READ):
            self._drop_reply()
            return
        super().data_received(data)
        if self.is_idle and self.should_close:  # this read held the end of one reply and the start of another
            self.abort()
        if data:  # aiohttp passes b"" to resume its own parser
            self.has_replied, self.ended_a_line = True, data.endswith(b"\n\r\n")
            if pump:
                pump.on_parsed()

    def _drop_reply(self) -> None:
        self.has_replied = True  # so the request is not sent again
        if self._payload and not self._payload.is_eof():
            self.dropped = self._payload
        self.set_exception(no_room())
        if self.transport:
            self.transport.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.pump:
            self.pump.on_parsed()


def install_taps(connector: aiohttp.BaseConnector) -> None:
    protocol: type[ResponseHandler] = Tap
    connector._factory = functools.partial(protocol, loop=asyncio.get_running_loop())


class Pump:
    """Passes a body through a reader to an outlet. Its task sleeps until there is a decision to make.

    While the outlet is full nothing is taken, so aiohttp's own buffer fills and it stops reading.
    """

    __slots__ = (
        *("_content", "_has_room", "_is_plain", "_last_read", "_loop"),
        *("_reader", "_outlet", "_taken", "_tap", "_wake"),
    )

    def __init__(
        self, content: aiohttp.StreamReader, tap: Tap, reader: Reader, outlet: Outlet, *, is_plain: bool
    ) -> None:
        self._content, self._tap, self._reader, self._outlet = content, tap, reader, outlet
        self._is_plain = is_plain  # a compressed body needs aiohttp to decode it
        self._loop = asyncio.get_running_loop()
        self._wake: asyncio.Future[None] | None = None
        self._last_read = self._loop.time()
        self._taken = 0
        self._has_room = True

    async def run(self, idle_timeout: float) -> None:
        """Returns when the body ends or the reader stops."""
        content, self._last_read = self._content, self._loop.time()
        while True:
            self._take_buffered()
            if self._tap.dropped is content and not self._reader.stopped:
                raise no_room()
            if self._reader.stopped or content.at_eof():
                return
            if not self._has_room:
                await self._outlet.drain()
                self._has_room, self._last_read = True, self._loop.time()
            elif content.exception() or not self._tap.connected:
                raise bad_gateway("The connection to the backend broke before the end of its reply.")
            elif (time_left := self._last_read + idle_timeout - self._loop.time()) > 0:
                await self._sleep(time_left)
            else:
                raise went_silent(idle_timeout)

    def on_bytes(self, data: bytes) -> None:
        self._last_read = self._loop.time()
        try:
            if out := self._reader.feed(data):
                self._has_room = self._outlet.write(out)
        except Exception as error:
            self._wake_task(error)
        if self._reader.stopped or not self._has_room:
            self._wake_task()

    def on_parsed(self) -> None:
        """aiohttp has parsed a read, or lost the connection."""
        try:
            self._take_buffered()
        except Exception as error:
            self._wake_task(error)
        content = self._content
        ended = content.is_eof() or content.exception() or not self._tap.connected
        if ended or self._reader.stopped or not self._has_room:
            self._wake_task()
        else:
            self._note_boundary()

    def _take_buffered(self) -> None:
        content, reader = self._content, self._reader
        while self._taken < content.total_bytes and self._has_room and not reader.stopped:
            # Once a connection has broken, read_nowait() would withhold what did arrive.
            data = content._read_nowait(-1)
            self._taken += len(data)
            self._last_read = self._loop.time()
            if out := reader.feed(data):
                self._has_room = self._outlet.write(out)

    def _note_boundary(self) -> None:
        chunk_ends = self._content._http_chunk_splits
        at_an_end = bool(chunk_ends and chunk_ends[-1] == self._taken)
        self._tap.between_chunks = at_an_end and self._is_plain and self._tap.ended_a_line

    async def _sleep(self, seconds: float) -> None:
        self._wake = self._loop.create_future()
        timer = self._loop.call_later(seconds, self._wake_task)
        self._tap.pump = self
        self._note_boundary()
        try:
            await self._wake
        finally:
            timer.cancel()
            self._wake = None  # an error in it would keep this frame alive, in a cycle
            self._let_go()

    def _wake_task(self, error: Exception | None = None) -> None:
        self._let_go()
        if self._wake and not self._wake.done():
            if error:
                self._wake.set_exception(error)
            else:
                self._wake.set_result(None)

    def _let_go(self) -> None:
        if self._tap.pump is self:  # the connection may be serving another request by now
            self._tap.pump = None


def went_silent(seconds: float) -> ApiError:
    return ApiError(504, f"The backend sent nothing for {seconds:g} seconds.")
