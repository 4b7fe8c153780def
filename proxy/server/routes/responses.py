"""The routes of the Responses API."""

from aiohttp import web

from proxy.core.codec import Json
from proxy.core.fields import read_fields
from proxy.protocols.responses.fields import Routed
from proxy.protocols.responses.request import read_response_request
from proxy.server.gateway import Gateway
from proxy.server.http.exchange import Exchange
from proxy.server.http.gate import gated
from proxy.server.responding import Responder, read_question
from proxy.server.routes import stored
from proxy.server.routes.native_responses import relay_response
from proxy.server.websocket.upgrade import upgrading
from proxy.store.archive import Archive
from proxy.upstream.pipeline import Pipeline


def routes(gateway: Gateway) -> list[web.RouteDef]:
    return [
        web.post("/v1/responses", gated(gateway, "responses", create)),
        web.get("/v1/responses", upgrading(gateway)),
        web.get("/v1/responses/{id}", gated(gateway, "stored", stored.retrieve)),
        web.delete("/v1/responses/{id}", gated(gateway, "stored", stored.delete)),
        web.get("/v1/responses/{id}/input_items", gated(gateway, "stored", stored.list_input_items)),
    ]


async def create(exchange: Exchange) -> None:
    body, _ = await exchange.read_json()
    target = exchange.route_to(read_fields(Routed, body).model)
    pipeline, archive = await exchange.pipeline(target, translated=True), exchange.archive()
    if await _is_relayed(pipeline, archive, body):
        return await relay_response(exchange, pipeline, target.addressed(body), target.shown_model)

    question = await read_question(exchange, pipeline, target.addressed(body), read_response_request(body))
    return await Responder(exchange, pipeline, question).respond()


async def _is_relayed(pipeline: Pipeline, archive: Archive, body: Json) -> bool:
    """Whether the backend's own Responses API should answer. A strict budget could not be enforced there."""
    setting = pipeline.upstream.backend.options.responses
    if pipeline.policy.strict_budget or setting == "translate":
        return False
    # The backend knows nothing of what is in thinkgate's own store.
    return setting == "relay" or (
        pipeline.dialect.relays_responses and not await archive.is_referred_to(body)
    )
