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
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.models import only_model
from proxy.server.routes.relay import relay_addressed, relay_to
from proxy.server.routes.responses import stored
from proxy.server.routes.responses.compacting import compact
from proxy.server.routes.responses.native import relay_response
from proxy.server.routes.responses.responding import Question, Responder, read_question
from proxy.store.archive import Archive
from proxy.upstream.http.pump import Outlet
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


async def create(turn: HttpTurn) -> None:
    body = await turn.read_json()
    target = turn.route_to(read_fields(Routed, body).model)
    pipeline, archive = await turn.pipeline(target, translated=True), turn.archive()
    if await _is_relayed(pipeline, archive, body):
        return await relay_response(turn, pipeline, target.addressed(body), target.shown_model)

    question = await read_question(turn, pipeline, target.addressed(body), read_response_request(body))
    return await Responder(turn, pipeline, question).respond()


async def compact_conversation(turn: HttpTurn) -> None:
    raw = await turn.read_encoded()
    body, _ = await turn.parse(raw)
    if not (asked := await _read_or_relay(turn, body, raw)):
        return
    pipeline, question = asked
    view, content = question.view_to_compact(), None
    turn.record.response_id = response_id = new_response_id()

    async def generate(_: Outlet) -> Outcome:
        nonlocal content
        outcome, content = await compact(pipeline, question.body, view)
        return outcome

    def finish(outcome: Outcome) -> bytes:
        assert content  # Over HTTP, a compaction either completes or fails.
        output = compacted_output(view, response_id, content)
        return dumps(compacted_response(response_id, int(time.time()), output, outcome))

    await turn.deliver(generate, finish)


async def count_input_tokens(turn: HttpTurn) -> None:
    raw = await turn.read_encoded()
    body, _ = await turn.parse(raw)
    if body.get("model") is None:
        upstream, *others = turn.snapshot.router.upstreams
        if stored.has_own_responses(upstream) and not others and not turn.is_restricted:
            return await relay_to(turn, upstream, raw)
        body["model"] = await only_model(turn)
    if asked := await _read_or_relay(turn, body, raw):
        pipeline, question = asked
        count = await count_prompt(pipeline, question.chat)
        turn.json({"object": "response.input_tokens", "input_tokens": count})
    return None


async def _read_or_relay(turn: HttpTurn, body: Json, raw: bytes) -> tuple[Pipeline, Question] | None:
    """None means that the backend has answered. `raw` is the body as it came."""
    target = turn.route_to(read_fields(Routed, body).model)
    pipeline = await turn.pipeline(target, translated=True)
    if await _is_relayed(pipeline, turn.archive(), body):
        await relay_addressed(turn, target, body, raw)
        return None
    return pipeline, await read_question(turn, pipeline, target.addressed(body), read_response_request(body))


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
