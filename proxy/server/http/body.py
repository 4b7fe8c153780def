"""Reading a client's body, within the limits."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import AsyncIterator

from aiohttp import web

from proxy.config.settings import Settings
from proxy.core.errors import ApiError, bad_request

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def check_length(size: int | None, settings: Settings) -> None:
    if size and size > settings.max_body_bytes:
        message = f"The request body is larger than {settings.max_body_bytes} bytes."
        raise ApiError(413, message, code="request_too_large")


async def body_pieces(request: web.Request, settings: Settings) -> AsyncIterator[bytes]:
    """The body as it arrives, still encoded."""
    content, size = request.content, 0
    try:
        while not content.at_eof():
            if not (piece := content.read_nowait()):
                async with asyncio.timeout(settings.client_timeout):
                    piece = await content.readany()
            size += len(piece)
            check_length(size, settings)
            yield piece
    except TimeoutError:
        raise ApiError(408, f"The request body stalled for {settings.client_timeout:g} seconds.") from None
    except (web.RequestPayloadError, ConnectionError):
        raise bad_request("The request body is cut short, or its chunks are malformed.") from None


async def read_encoded(request: web.Request, settings: Settings) -> bytes:
    if request.content.is_eof():  # a small body has arrived with its headers
        raw = request.content.read_nowait()
        check_length(len(raw), settings)
        return raw
    return b"".join([piece async for piece in body_pieces(request, settings)])


async def decode(raw: bytes, request: web.Request, settings: Settings) -> bytes:
    coding = request.headers.get("Content-Encoding", "identity").lower()
    if coding == "identity":
        return raw
    if coding not in ("gzip", "zstd"):
        raise ApiError(415, f"Content-Encoding `{coding}` is not supported: use gzip or zstd.")
    try:
        with gzip.open(io.BytesIO(raw)) if coding == "gzip" else zstd.open(io.BytesIO(raw)) as file:
            decoded = await asyncio.to_thread(file.read, settings.max_body_bytes + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise bad_request(f"The request body is not valid {coding}.") from None
    check_length(len(decoded), settings)
    return decoded
