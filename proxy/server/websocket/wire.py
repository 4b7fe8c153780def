"""The I/O of one WebSocket: whole messages come in, within the limits, and ready-made frames go out."""

import asyncio
import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from aiohttp import web

from proxy.config.settings import Settings
from proxy.core.errors import ApiError, bad_request
from proxy.server.gateway import Gateway
from proxy.server.http.body import check_length
from proxy.server.http.outlets import LARGE_WRITE_BYTES, ClientTimeout, until_sent
from proxy.server.memory import Charges
from proxy.server.outlet import ClientLeft
from proxy.server.websocket.frames import (
    BadFrame,
    CloseCode,
    Head,
    Opcode,
    TextCheck,
    check_close,
    close_frame,
    frame,
)
from proxy.telemetry.record import Record

_PIECE_BYTES = 64 * 1024
_MOST_UNREAD_PONGS = 64
_TIME_TO_ANSWER_A_CLOSE_S = 0.5


@dataclass(slots=True)
class SocketMessage:
    """A client's message. If it is refused, the rest is read and dropped, so the socket stays usable."""

    settings: Settings
    charges: Charges
    refusal: ApiError | None = None
    _check: TextCheck = field(default_factory=TextCheck)
    _text: io.BytesIO = field(default_factory=io.BytesIO)

    def add(self, piece: bytes) -> None:
        self._check.feed(piece)
        try:
            check_length(self._text.tell() + len(piece), self.settings)
            self.charges.piece(len(piece), self._text.tell())
        except ApiError as error:
            self.refuse(error.bare())
        else:
            self._text.write(piece)

    def end(self) -> None:
        if not self.refusal:
            self._check.feed(b"", is_last=True)

    def refuse(self, error: ApiError) -> None:
        self.refusal = error
        self._text.close()
        self.charges.release()

    def take_text(self) -> bytes:
        with self._text:
            return self._text.getvalue()


class Wire:
    """Once it is attached, aiohttp gives it the connection's bytes through `feed_data` and `feed_eof`."""

    def __init__(self, request: web.Request, gateway: Gateway) -> None:
        assert request.transport
        self._gateway, self._writer = gateway, request.writer
        self.protocol, self._transport = request.protocol, request.transport
        self._incoming = asyncio.StreamReader(_PIECE_BYTES)
        self._incoming.set_transport(self._transport)  # It stops reading when it has two pieces waiting.
        self._unread_pongs = 0
        self._hang_up: asyncio.TimerHandle | None = None
        self._is_idle: Callable[[], bool] | None = None

    def attach(self, is_idle: Callable[[], bool]) -> None:
        self._is_idle = is_idle
        self._transport.set_write_buffer_limits(0)  # so that it is paused until all is sent
        self.protocol.set_parser(cast(Any, self))

    def detach(self) -> None:
        self._is_idle = None
        if self._hang_up:
            self._hang_up.cancel()
        self._transport.abort()

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._incoming.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self._incoming.feed_eof()

    @property
    def is_closing(self) -> bool:
        return self._hang_up is not None or self._transport.is_closing()

    def write(self, frames: bytes) -> None:
        if len(frames) > LARGE_WRITE_BYTES and not self._gateway.snapshot.headroom.spares(len(frames)):
            self._transport.abort()
        if self._hang_up is None and not self._transport.is_closing():
            self._transport.write(frames)

    async def sent(self) -> None:
        await until_sent(self._writer)

    def close(self, code: CloseCode, reason: str = "") -> None:
        """Say goodbye. Hanging up at once could cost the client what it has not read yet."""
        if not self.is_closing:
            self.write(close_frame(code, reason))
            loop = asyncio.get_running_loop()
            self._hang_up = loop.call_later(_TIME_TO_ANSWER_A_CLOSE_S, self._transport.abort)

    def close_if_idle(self, reason: str = "thinkgate needs the connection.") -> bool:
        if is_idle := bool(self._is_idle and self._is_idle()):
            self.close(CloseCode.GOING_AWAY, reason)
        return is_idle

    async def receive(self) -> SocketMessage:
        """The next message. The caller must release its `charges`. Raises ClientLeft."""
        try:
            return await self._read_message(await self._next_data_frame(None))
        except BadFrame as error:
            self.close(error.code, str(error))
        except TimeoutError:
            self.close(CloseCode.POLICY_VIOLATION, "A message stalled for longer than client_timeout.")
        except asyncio.IncompleteReadError:
            pass
        raise ClientLeft

    async def _read_message(self, head: Head) -> SocketMessage:
        if head.opcode is Opcode.CONTINUATION:
            raise BadFrame("The frame continues no message.")
        settings = self._gateway.settings
        message = SocketMessage(settings, self._gateway.new_charges())
        if head.opcode is Opcode.BINARY:
            message.refuse(bad_request("The message is binary. Send JSON in a text message."))
        try:
            await self._read_payload(head, message)
            while not head.is_final:
                head = await self._next_data_frame(settings.client_timeout)
                if head.opcode is not Opcode.CONTINUATION:
                    raise BadFrame("A message began before the last one ended.")
                await self._read_payload(head, message)
            message.end()
        except BaseException:
            message.charges.release()
            raise
        return message

    async def _read_payload(self, head: Head, message: SocketMessage) -> None:
        offset = 0
        while offset < head.length:
            async with asyncio.timeout(message.settings.client_timeout):
                piece = await self._incoming.read(min(_PIECE_BYTES, head.length - offset))
            if not piece:
                raise ClientLeft
            if not message.refusal:
                message.add(head.unmask(piece, offset))
            offset += len(piece)

    async def _next_data_frame(self, timeout: float | None) -> Head:
        """Control frames that come before it are answered."""
        read = self._incoming.readexactly
        async with asyncio.timeout(timeout):
            while True:
                start = await read(2)
                head = Head.read(start, await read(Head.size_after(start)))
                if not head.is_control:
                    return head
                payload = head.unmask(await read(head.length))
                if head.opcode is Opcode.PING:
                    self._pong(payload)
                elif head.opcode is Opcode.CLOSE:
                    check_close(payload)
                    self.close(CloseCode.NORMAL)
                    raise ClientLeft

    def _pong(self, payload: bytes) -> None:
        """A client that pings and never reads must not fill the write buffer."""
        self._unread_pongs = self._unread_pongs + 1 if self.protocol.writing_paused else 0
        if self._unread_pongs <= _MOST_UNREAD_PONGS:
            self.write(frame(Opcode.PONG, payload))


class SocketOutlet:
    """One turn's outlet. Every write is whole frames, so several turns can share the wire."""

    def __init__(self, wire: Wire, record: Record, timeout: float) -> None:
        self._wire, self._protocol, self._record = wire, wire.protocol, record
        self._client_timeout = ClientTimeout(wire.protocol, record, timeout)
        self._loop = asyncio.get_running_loop()
        self.last_write = self._loop.time()
        self.started = False

    @property
    def is_full(self) -> bool:
        return self._protocol.writing_paused

    def write(self, data: bytes) -> bool:
        self.last_write, self.started = self._loop.time(), True
        self._wire.write(data)
        return not self._protocol.writing_paused

    async def drain(self) -> None:
        if self.is_full:
            # All waiters share one future, which an interrupted turn would otherwise cancel for the others.
            with contextlib.suppress(ConnectionError):
                await self._client_timeout.wait(asyncio.shield(self._wire.sent()))
        if self._wire.is_closing:
            raise ClientLeft

    async def finish(self, last: bytes, status: int = 200) -> None:
        self.write(last)
        await self.drain()
        self._record.note_sent(status)
