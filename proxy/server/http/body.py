"""Reading a client's body, within the limits."""

import asyncio
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import AsyncGenerator
from weakref import WeakKeyDictionary

from aiohttp import web

from proxy.config.settings import Settings
from proxy.core.errors import ApiError, bad_request
from proxy.server.http.connections import Connection
from proxy.server.memory import Charges
from proxy.server.parsing import SLICE_BYTES
from proxy.telemetry.headroom import no_room

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DECODERS: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


def check_length(size: int | None, settings: Settings) -> None:
    if size and size > settings.max_body_bytes:
        message = f"The request body is larger than {settings.max_body_bytes} bytes."
        raise ApiError(413, message, code="request_too_large")


def _check_whole(request: web.Request) -> None:
    """Raises a 503 if the connection had to discard part of the body."""
    if type(protocol := request.protocol) is Connection and protocol.has_dropped_a_body:
        raise no_room()


async def body_pieces(request: web.Request, settings: Settings) -> AsyncGenerator[bytes]:
    """The body as it arrives, still encoded."""
    content, size = request.content, 0
    try:
        while not content.at_eof() or content.exception():
            if not (piece := content.read_nowait()):
                async with asyncio.timeout(settings.client_timeout):
                    piece = await content.readany()
            _check_whole(request)
            size += len(piece)
            check_length(size, settings)
            yield piece
        _check_whole(request)
    except TimeoutError:
        raise ApiError(408, f"The request body stalled for {settings.client_timeout:g} seconds.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise bad_request("The request body is cut short, or its chunks are malformed.") from None


def read_if_arrived(request: web.Request, settings: Settings, charges: Charges) -> bytes | None:
    """The body, still encoded, if there is no need to wait for it. A small one arrives with its headers."""
    content = request.content
    if not content.is_eof() or content.exception():
        return None
    _check_whole(request)
    raw = content.read_nowait()
    check_length(len(raw), settings)
    charges.request(len(raw))
    return raw


async def read_encoded(request: web.Request, settings: Settings, charges: Charges) -> bytes:
    return await _gather(body_pieces(request, settings), charges)


async def decode(raw: bytes, request: web.Request, settings: Settings, charges: Charges) -> bytes:
    coding = request.headers.get("Content-Encoding", "identity").lower()
    if coding == "identity":
        return raw
    if coding not in ("gzip", "zstd"):
        raise ApiError(415, f"Content-Encoding `{coding}` is not supported: use gzip or zstd.")
    # A decoder has buffers that no limit counts, so only one runs at a time.
    async with _DECODERS.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        return await _gather(_decoded_pieces(raw, coding, settings), charges)


async def _decoded_pieces(raw: bytes, coding: str, settings: Settings) -> AsyncGenerator[bytes]:
    size = 0
    try:
        with gzip.open(io.BytesIO(raw)) if coding == "gzip" else zstd.open(io.BytesIO(raw)) as file:
            while piece := await asyncio.to_thread(file.read, SLICE_BYTES):
                size += len(piece)
                check_length(size, settings)
                yield piece
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise bad_request(f"The request body is not valid {coding}.") from None


async def _gather(pieces: AsyncGenerator[bytes], charges: Charges) -> bytes:
    whole = io.BytesIO()  # unlike a join, it gives its bytes back with no second copy
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            charges.piece(len(piece), whole.tell())
            whole.write(piece)
    return whole.getvalue()
