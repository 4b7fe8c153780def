"""What every request goes through: the key, the limits, the error envelope, and one log line."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.server.gateway import Gateway
from proxy.server.http.body import check_length
from proxy.server.http.exchange import Exchange
from proxy.server.outlet import ClientLeft
from proxy.telemetry.logs import log
from proxy.telemetry.record import CLIENT_LEFT

Route = Callable[[Exchange], Awaitable[None]]
# A protocol's body for an error, given the request's id.
ErrorShape = Callable[[ApiError, str], Json]


def _openai_shape(error: ApiError, request_id: str) -> Json:
    return error.envelope()


def gated(gateway: Gateway, name: str, route: Route, shape: ErrorShape = _openai_shape) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, gateway, name)
        record = exchange.record
        try:
            await _answer(exchange, route, shape)
            assert exchange.response is not None
            record.http_status = exchange.response.status
        except (asyncio.CancelledError, ClientLeft):
            record.http_status = CLIENT_LEFT
            raise asyncio.CancelledError from None
        finally:
            exchange.close()
        if gateway.drain.begun:
            exchange.response.force_close()
        return exchange.response

    return handle


def operational(gateway: Gateway, route: Route) -> Handler:
    """Health checks and scrapes are answered even when thinkgate is full or draining, and are not logged."""

    async def handle(request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, gateway, "operational")
        try:
            await route(exchange)
        except ApiError as error:
            _refuse(exchange, error, _openai_shape)
        assert exchange.response is not None
        return exchange.response

    return handle


async def _answer(exchange: Exchange, route: Route, shape: ErrorShape) -> None:
    if exchange.is_preflight:
        exchange.response = web.Response(status=204, headers=exchange.reply_headers)
        return
    try:
        exchange.admit()
        check_length(exchange.request.content_length, exchange.settings)
        await route(exchange)
    except ApiError as error:
        _refuse(exchange, error, shape)
    except ClientLeft:
        raise
    except Exception:
        log.exception("unexpected error", request_id=exchange.record.request_id)
        if exchange.request.writer.output_size:
            raise ClientLeft from None  # too late for a status, and a clean end would be a lie
        _refuse(exchange, ApiError(500, "thinkgate failed unexpectedly. Its log has the cause."), shape)


def _refuse(exchange: Exchange, error: ApiError, shape: ErrorShape) -> None:
    exchange.record.error = error
    if error.retry_after:
        exchange.reply_headers["Retry-After"] = error.retry_after
    exchange.json(shape(error, exchange.record.request_id), error.status)
