"""The routes of the Responses API."""

import time

from aiohttp import web

from proxy.core.codec import Json, dumps
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.protocols.responses.compaction import compacted_output
from proxy.protocols.responses.compaction_item import is_ours
from proxy.protocols.responses.fields import Routed
from proxy.protocols.responses.ids import new_response_id
from proxy.protocols.responses.request import read_response_request
from proxy.protocols.responses.resource import compacted_response
from proxy.server.gateway import Gateway
from proxy.server.http.gate import gated
from proxy.server.http.turn import Exchange
from proxy.server.routes.models import only_model
from proxy.server.routes.relay import relay_addressed, relay_to
from proxy.server.routes.responses import stored
from proxy.server.routes.responses.compacting import compact
from proxy.server.routes.responses.native import relay_response
from proxy.server.routes.responses.responding import Question, Responder, read_question
from proxy.store.archive import Archive
from proxy.upstream.http.pump import Sink
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.prompt_count import count_prompt


def routes(gateway: Gateway) -> list[web.RouteDef]:
    return [
        web.post("/v1/responses", gated(gateway, "responses", create)),
        web.post("/v1/responses/compact", gated(gateway, "compact", compact_conversation)),
        web.post("/v1/responses/input_tokens", gated(gateway, "input_tokens", count_input_tokens)),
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


async def compact_conversation(exchange: Exchange) -> None:
    raw = await exchange.read_encoded()
    body, _ = await exchange.parse(raw)
    if not (asked := await _read_or_relay(exchange, body, raw)):
        return
    pipeline, question = asked
    view, content = question.view_to_compact(), None
    exchange.record.response_id = response_id = new_response_id()

    async def generate(_: Sink) -> Outcome:
        nonlocal content
        outcome, content = await compact(pipeline, question.body, view)
        return outcome

    def finish(outcome: Outcome) -> bytes:
        assert content  # Over HTTP, a compaction either completes or fails.
        output = compacted_output(view, response_id, content)
        return dumps(compacted_response(response_id, int(time.time()), output, outcome))

    await exchange.deliver(generate, finish)


async def count_input_tokens(exchange: Exchange) -> None:
    raw = await exchange.read_encoded()
    body, _ = await exchange.parse(raw)
    if body.get("model") is None:
        upstream, *others = exchange.snapshot.router.upstreams
        if stored.has_own_responses(upstream) and not others and not exchange.is_restricted:
            return await relay_to(exchange, upstream, raw)
        body["model"] = await only_model(exchange)
    if asked := await _read_or_relay(exchange, body, raw):
        pipeline, question = asked
        count = await count_prompt(pipeline, question.chat)
        exchange.json({"object": "response.input_tokens", "input_tokens": count})
    return None


async def _read_or_relay(exchange: Exchange, body: Json, raw: bytes) -> tuple[Pipeline, Question] | None:
    """None means that the backend has answered. `raw` is the body as it came."""
    target = exchange.route_to(read_fields(Routed, body).model)
    pipeline = await exchange.pipeline(target, translated=True)
    if await _is_relayed(pipeline, exchange.archive(), body):
        await relay_addressed(exchange, target, body, raw)
        return None
    return pipeline, await read_question(
        exchange, pipeline, target.addressed(body), read_response_request(body)
    )


async def _is_relayed(pipeline: Pipeline, archive: Archive, body: Json) -> bool:
    """Whether the backend's own Responses API should answer. A strict budget could not be enforced there."""
    setting = pipeline.upstream.backend.options.responses
    if pipeline.policy.strict_budget or setting == "translate":
        return False
    if setting == "relay" or not pipeline.dialect.relays_responses:
        return setting == "relay"
    # The backend can read neither thinkgate's compaction items nor its store.
    items = body["input"] if isinstance(body.get("input"), list) else []
    is_compacted_here = any(isinstance(item, dict) and is_ours(item) for item in items)
    return not (is_compacted_here or await archive.is_referred_to(body))
