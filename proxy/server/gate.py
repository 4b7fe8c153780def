"""What every request goes through: the key, the limits, the error envelope, and one log line."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.core.errors import ApiError
from proxy.server.body import check_length
from proxy.server.downstream import ClientLeft
from proxy.server.drain import shutting_down
from proxy.server.exchange import Exchange
from proxy.server.gateway import Gateway
from proxy.server.headers import credential
from proxy.telemetry.logs import log
from proxy.telemetry.record import CLIENT_LEFT

Route = Callable[[Exchange], Awaitable[web.StreamResponse]]


def gated(gateway: Gateway, name: str, route: Route) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, gateway, name)
        record = exchange.record
        try:
            response = await _answer(exchange, route)
            record.http_status = response.status
        except (asyncio.CancelledError, ClientLeft):
            record.http_status = CLIENT_LEFT
            raise asyncio.CancelledError from None
        finally:
            gateway.reporter.report(record)
        if gateway.drain.begun:
            response.force_close()
        return response

    return handle


def operational(gateway: Gateway, route: Route, *, needs_key: bool) -> Handler:
    """Probes and scrapes: answered even when thinkgate is full or draining, and not logged."""

    async def handle(request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, gateway, "operational")
        try:
            if needs_key:
                _check_key(exchange)
            return await route(exchange)
        except ApiError as error:
            return exchange.error(error)

    return handle


async def _answer(exchange: Exchange, route: Route) -> web.StreamResponse:
    if exchange.is_preflight:
        return web.Response(status=204, headers=exchange.reply_headers)
    drain, in_flight = exchange.gateway.drain, exchange.gateway.metrics.in_flight
    try:
        _admit(exchange)
    except ApiError as error:
        return exchange.error(error)
    drain.enter()
    in_flight.inc()
    try:
        return await route(exchange)
    except ApiError as error:
        return exchange.error(error)
    except ClientLeft:
        raise
    except Exception:
        log.exception("unexpected error", request_id=exchange.record.request_id)
        if exchange.request.writer.output_size:
            raise ClientLeft from None  # too late for a status, and a clean end would be a lie
        return exchange.error(ApiError(500, "thinkgate failed unexpectedly. Its log has the cause."))
    finally:
        drain.leave()
        in_flight.dec()


def _admit(exchange: Exchange) -> None:
    _check_key(exchange)
    drain, settings = exchange.gateway.drain, exchange.settings
    if drain.begun:
        raise shutting_down()
    if drain.in_flight >= settings.max_requests:
        raise ApiError(
            503, f"thinkgate is at its limit of {settings.max_requests} requests at once.", retry_after="1"
        )
    check_length(exchange.request.content_length, settings)


def _check_key(exchange: Exchange) -> None:
    if keys := exchange.settings.api_key:
        given = credential(exchange.request.headers).encode(errors="replace")
        if not any(hmac.compare_digest(given, key.get_secret_value().encode()) for key in keys):
            exchange.reply_headers["WWW-Authenticate"] = "Bearer"
            raise ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")
