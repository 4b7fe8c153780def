"""Retrieving, listing and deleting stored responses."""

import re

from proxy.core.errors import ApiError, bad_request
from proxy.protocols.responses.ids import is_response_id
from proxy.protocols.responses.input_items import page
from proxy.server.http.turn import Exchange
from proxy.server.routes.relay import relay_to
from proxy.upstream.routing import Upstream


async def retrieve(exchange: Exchange) -> None:
    response = await exchange.archive().response(_id(exchange))
    if response is None:
        return await _not_stored(exchange)
    if exchange.request.query.get("stream") == "true":
        raise bad_request("A stored response cannot be streamed again.", "stream", "unsupported_parameter")
    return exchange.json(response)


async def list_input_items(exchange: Exchange) -> None:
    items = await exchange.archive().input_items(_id(exchange))
    return (
        await _not_stored(exchange) if items is None else exchange.json(page(items, exchange.request.query))
    )


async def delete(exchange: Exchange) -> None:
    if not await exchange.archive().delete(_id(exchange)):
        return await _not_stored(exchange)
    return exchange.json({"id": _id(exchange), "object": "response", "deleted": True})


def has_own_responses(upstream: Upstream) -> bool:
    """Whether the settings alone show that the backend's own Responses API is in use."""
    setting, dialect = upstream.backend.options.responses, upstream.backend.fixed_dialect
    return setting == "relay" or (setting == "auto" and dialect is not None and dialect.relays_responses)


def _id(exchange: Exchange) -> str:
    return exchange.request.match_info["id"]


async def _not_stored(exchange: Exchange) -> None:
    """An id that is not of thinkgate's making may be that of a backend with its own store."""
    if (
        re.fullmatch(r"[\w-]+", _id(exchange))
        and not is_response_id(_id(exchange))
        and not exchange.is_restricted
    ):
        for upstream in exchange.snapshot.router.upstreams:
            if has_own_responses(upstream):
                return await relay_to(exchange, upstream)
    raise ApiError(404, f"There is no stored response `{_id(exchange)[:80]}`.", code="response_not_found")
