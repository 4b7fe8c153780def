"""Sending a request to one backend, on a pooled connection.

It uses aiohttp's connector, writer and parser, but not its session. A session's redirects, cookies and
default headers are all wrong for a proxy, and it adds much to a small request's CPU. As pump.py does,
this leans on aiohttp's internals, which tests/test_connection.py checks.
"""

import asyncio
import ssl
from collections.abc import AsyncIterable, AsyncIterator
from functools import partial
from typing import cast

import aiohttp
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from proxy.core.charges import FREE, Chargeable
from proxy.core.codec import Json, dumps_for_backend
from proxy.core.errors import ApiError
from proxy.telemetry.headroom import Headroom
from proxy.upstream.http.alarms import Alarms
from proxy.upstream.http.frugal import dumps_frugally
from proxy.upstream.http.pump import Tap, install_taps, went_silent
from proxy.upstream.http.response import BackendResponse

_Bytes = bytes | AsyncIterable[bytes] | None
# JSON is encoded only once there is a connection, so its bytes take memory only while they are written.
Body = Json | _Bytes

_KEEP_IDLE_S = 4  # vLLM closes idle connections after 5
_READ_AHEAD_BYTES = 16 * 1024  # a stream whose client has stalled buffers twice this, and one more read
_ONE_WRITE_BYTES = 1024 * 1024
_SLICE_BYTES = 64 * 1024  # small, since each upload of a crowd copies one without asking for room
_RESEND_WITHIN_S = 1  # after longer, the backend may have worked on the request


class Pool:
    def __init__(
        self,
        origin: URL,
        proxy: URL | None,
        tls: ssl.SSLContext | bool,
        connect_timeout: float,
        idle_timeout: float,
        headroom: Headroom,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._host = origin.host_port_subcomponent or ""
        # A connector reads only the address from a request, so one serves for all.
        self._address = aiohttp.ClientRequest("POST", origin, loop=self._loop, proxy=proxy)
        self._connect_timeout = aiohttp.ClientTimeout(connect=connect_timeout)
        self._idle_timeout, self._headroom = idle_timeout, headroom
        self._silences = Alarms(self._loop, idle_timeout)
        self._reusing = aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_KEEP_IDLE_S)
        self._single_use = aiohttp.TCPConnector(ssl=tls, limit=0, force_close=True)
        for connector in (self._reusing, self._single_use):
            install_taps(connector)

    async def close(self) -> None:
        await self._reusing.close()
        await self._single_use.close()

    async def send(
        self,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: Body,
        *,
        reuse: bool,
        decode: bool,
        charges: Chargeable = FREE,
    ) -> BackendResponse:
        """Send a request, once more if a reused connection turns out to be dead, and wait for its headers.

        Raises TimeoutError if it cannot connect in time, and otherwise ClientError or ApiError.
        """
        connector = self._reusing if reuse else self._single_use
        connection = await connector.connect(self._address, [], self._connect_timeout)
        tap = cast(Tap, connection.protocol)
        resend_until = self._loop.time() + _RESEND_WITHIN_S if tap.is_idle else 0.0
        tap.is_idle = tap.has_replied = False
        tap.headroom = self._headroom
        tap.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=decode,
            read_bufsize=_READ_AHEAD_BYTES,
        )
        reply = BackendResponse(connection, tap)
        self._silences.set(give_up := partial(self._give_up, tap))
        try:
            charges.before_sending()
            encode = dumps_frugally if self._headroom.is_half_full else dumps_for_backend
            data = encode(body) if isinstance(body, dict) else body
            await self._write(reply, tap, method, target, self._complete(headers, method, data, reuse), data)
            del data
            while True:
                message, content = await tap.read()
                if message.code == 408 and self._loop.time() < resend_until:
                    reply.close()  # the backend was dropping the idle connection as the request set off
                    break
                if message.code >= 200:
                    return reply.begin(message.code, message.headers, content)
        except BaseException as error:
            reply.close()
            if isinstance(error, HttpProcessingError):
                raise aiohttp.ClientPayloadError from None
            was_dead = isinstance(error, aiohttp.ClientConnectionError) and not tap.has_replied
            if not (was_dead and self._loop.time() < resend_until):
                raise
        finally:
            self._silences.cancel(give_up)
        return await self.send(method, target, headers, body, reuse=False, decode=decode, charges=charges)

    def _complete(self, given: CIMultiDict[str], method: str, body: _Bytes, reuse: bool) -> CIMultiDict[str]:
        headers = CIMultiDict(Host=self._host)
        headers.extend(given)
        if isinstance(body, bytes) or (body is None and method not in ("GET", "HEAD")):
            headers["Content-Length"] = str(len(body or b""))
        elif body is not None and "Content-Length" not in headers:
            headers["Transfer-Encoding"] = "chunked"
        if not reuse:
            headers["Connection"] = "close"
        return headers

    async def _write(
        self,
        reply: BackendResponse,
        tap: Tap,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: _Bytes,
    ) -> None:
        writer = StreamWriter(tap, self._loop)
        await writer.write_headers(f"{method} {target} HTTP/1.1", headers)
        if body is None or body == b"":
            writer.send_headers()
        elif isinstance(body, bytes) and len(body) <= _ONE_WRITE_BYTES:
            await writer.write(body, drain=False)
        else:
            # A backend may answer before it has read all of the body, so the two go on side by side.
            if "Transfer-Encoding" in headers:
                writer.enable_chunking()
            pieces = _slices(body) if isinstance(body, bytes) else body
            reply.upload = self._loop.create_task(_upload(writer, tap, pieces))

    def _give_up(self, tap: Tap) -> None:
        tap.set_exception(went_silent(self._idle_timeout))


async def _slices(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _SLICE_BYTES):
        yield body[start : start + _SLICE_BYTES]
        await asyncio.sleep(0)  # the worker's other streams get a turn


async def _upload(writer: StreamWriter, tap: Tap, pieces: AsyncIterable[bytes]) -> None:
    try:
        writer.send_headers()
        async for piece in pieces:
            await writer.write(piece)
        await writer.write_eof()
    except ApiError as error:  # the client's body, streaming through, has broken a limit
        tap.set_exception(error.bare())
        if tap.transport:
            tap.transport.abort()
    except (aiohttp.ClientError, OSError):
        tap.force_close()  # whoever reads the reply finds out, unless the backend has already answered
