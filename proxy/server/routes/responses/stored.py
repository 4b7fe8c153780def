"""Retrieving, listing and deleting stored responses."""

import re

from proxy.core.errors import ApiError, bad_request
from proxy.protocols.responses.ids import is_response_id
from proxy.protocols.responses.input_items import page
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.relay import relay_to
from proxy.upstream.routing import Upstream


async def retrieve(turn: HttpTurn) -> None:
    response = await turn.archive().response(_id(turn))
    if response is None:
        return await _not_stored(turn)
    if turn.request.query.get("stream") == "true":
        raise bad_request("A stored response cannot be streamed again.", "stream", "unsupported_parameter")
    return turn.json(response)


async def list_input_items(turn: HttpTurn) -> None:
    items = await turn.archive().input_items(_id(turn))
    return await _not_stored(turn) if items is None else turn.json(page(items, turn.request.query))


async def delete(turn: HttpTurn) -> None:
    if not await turn.archive().delete(_id(turn)):
        return await _not_stored(turn)
    return turn.json({"id": _id(turn), "object": "response", "deleted": True})


def has_own_responses(upstream: Upstream) -> bool:
    """Whether the settings alone show that the backend's own Responses API is in use."""
    setting, dialect = upstream.backend.options.responses, upstream.backend.fixed_dialect
    return setting == "relay" or (setting == "auto" and dialect is not None and dialect.relays_responses)


def _id(turn: HttpTurn) -> str:
    return turn.request.match_info["id"]


async def _not_stored(turn: HttpTurn) -> None:
    """An id that is not of thinkgate's making may be that of a backend with its own store."""
    if re.fullmatch(r"[\w-]+", _id(turn)) and not is_response_id(_id(turn)) and not turn.is_restricted:
        for upstream in turn.snapshot.router.upstreams:
            if has_own_responses(upstream):
                return await relay_to(turn, upstream)
    raise ApiError(404, f"There is no stored response `{_id(turn)[:80]}`.", code="response_not_found")
