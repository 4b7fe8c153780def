"""POST /v1/responses."""

import time

from aiohttp import web

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.protocols.responses.fields import Routed
from proxy.protocols.responses.ids import new_response_id
from proxy.protocols.responses.request import read_response_request, translate
from proxy.protocols.responses.resource import new_response
from proxy.protocols.responses.writer import ResponseWriter
from proxy.server.gateway import Gateway
from proxy.server.http.exchange import Exchange
from proxy.server.http.gate import gated
from proxy.server.routes import stored
from proxy.server.routes.native_responses import relay_response
from proxy.server.turn import Turn
from proxy.store.archive import Archive
from proxy.upstream.pipeline import Pipeline


def routes(gateway: Gateway) -> list[web.RouteDef]:
    return [
        web.post("/v1/responses", gated(gateway, "responses", create)),
        web.get("/v1/responses", gated(gateway, "responses", refuse_websocket)),
        web.get("/v1/responses/{id}", gated(gateway, "stored", stored.retrieve)),
        web.delete("/v1/responses/{id}", gated(gateway, "stored", stored.delete)),
        web.get("/v1/responses/{id}/input_items", gated(gateway, "stored", stored.list_input_items)),
    ]


async def create(exchange: Exchange) -> None:
    body, _ = await exchange.read_json()
    target = exchange.route_to(read_fields(Routed, body).model)
    pipeline, archive = await exchange.pipeline(target), exchange.archive()
    if await _is_relayed(pipeline, archive, body):
        return await relay_response(exchange, pipeline, target.addressed(body), target.shown_model)

    fields = read_response_request(body)
    history = await archive.history(fields.previous_response_id) if fields.previous_response_id else []
    items = await archive.resolve(fields.input or [])
    request, toolbox = translate(target.addressed(body), fields, history, items, pipeline.dialect)

    exchange.record.response_id = response_id = new_response_id()
    exchange.record.dropped_tools = sorted(toolbox.dropped)
    stores = archive.keeps and fields.store is not False
    writer = ResponseWriter(
        new_response(response_id, int(time.time()), body, fields, stores), fields, toolbox
    )

    async def finish(outcome: Outcome) -> bytes:
        response = writer.conclude(outcome, int(time.time()))
        if stores and not await _saved(exchange, archive, response, items):
            exchange.gateway.metrics.store_failures.inc()
            response["store"] = False
        return writer.finish(response) if fields.stream else dumps(response)

    heartbeat = writer.heartbeat if fields.stream else None
    return await exchange.deliver(lambda sink: pipeline.run(request, writer, sink), finish, heartbeat)


async def _is_relayed(pipeline: Pipeline, archive: Archive, body: Json) -> bool:
    """Whether the backend's own Responses API should answer. A strict budget could not be enforced there."""
    setting = pipeline.upstream.backend.options.responses
    if pipeline.policy.strict_budget or setting == "translate":
        return False
    # The backend knows nothing of what is in thinkgate's own store.
    return setting == "relay" or (
        pipeline.dialect.relays_responses and not await archive.is_referred_to(body)
    )


async def _saved(turn: Turn, archive: Archive, response: Json, items: list[Json]) -> bool:
    try:
        with turn.gateway.drain.store_deadline:
            return await archive.save(response, items)
    except ApiError:
        return False  # thinkgate is shutting down, and the ending matters more


async def refuse_websocket(exchange: Exchange) -> None:
    """On a 426, clients fall back to HTTP at once."""
    if exchange.request.headers.get("Upgrade", "").lower() == "websocket":
        raise ApiError(
            426, "Responses over WebSocket are not supported: use POST.", code="unsupported_protocol"
        )
    exchange.reply_headers["Allow"] = "POST"
    raise ApiError(405, "Use POST on /v1/responses.", code="method_not_allowed")
