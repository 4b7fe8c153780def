"""POST /v1/messages and /v1/messages/count_tokens, translated or relayed."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.protocols.messages.errors import error_reply
from proxy.protocols.messages.fallbacks import is_about_the_route, may_fit_without_cap
from proxy.protocols.messages.fields import PromptFields, RoutedMessage
from proxy.protocols.messages.headers import chat_headers, with_bearer
from proxy.protocols.messages.request import (
    latest_effort,
    read_count_request,
    read_message_request,
    translate,
)
from proxy.protocols.messages.thinking import under_policy
from proxy.protocols.messages.writer import MessageWriter
from proxy.reasoning.planning.budget import effort_in
from proxy.server.gateway import Gateway
from proxy.server.http.gate import gated
from proxy.server.http.turn import HttpTurn
from proxy.server.routes import relay
from proxy.server.snapshot import Target
from proxy.upstream.http.pump import Outlet
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.prompt_count import count_prompt
from proxy.upstream.routing import NO_SUCH_ROUTE

MESSAGES = "/v1/messages"
COUNT_TOKENS = "/v1/messages/count_tokens"

Translator = Callable[[HttpTurn, Target, Json], Awaitable[None]]


def routes(gateway: Gateway) -> list[web.RouteDef]:
    return [
        web.post(path, gated(gateway, name, partial(_serve, translator), error_reply, "Request-Id"))
        for path, name, translator in (
            (MESSAGES, "messages", _create),
            (COUNT_TOKENS, "count_tokens", _count),
        )
    ]


async def _serve(translator: Translator, turn: HttpTurn) -> None:
    raw = await turn.read_encoded()
    try:
        body = (await turn.parse(raw))[0]
        model = read_fields(RoutedMessage, body).model
    except ApiError as error:
        # A backend with the route may take what thinkgate cannot read, such as a body with no model.
        target = turn.with_budget_header(relay.default_target(turn))
        if error.status != 400 or not await _relay(turn, target, {}, raw):
            raise
        return
    target = turn.route_to(model)
    if not await _relay(turn, target, body, raw):
        del raw  # it would take room for as long as the reply runs
        await translator(turn, target, body)


async def _create(turn: HttpTurn, target: Target, body: Json) -> None:
    fields = read_message_request(body)
    pipeline, request = await _as_chat(turn, target, body, fields)
    writer = MessageWriter(fields)
    turn.record.response_id = writer.message_id

    async def generate(outlet: Outlet) -> Outcome:
        outcome = await pipeline.run(request, writer, outlet)
        error = outcome.ending.error
        # A cap of 0 asks for no content, and must not turn into a whole reply that nobody sees.
        if error and may_fit_without_cap(error) and fields.max_tokens and not writer.has_begun:
            del request["max_tokens"]
            return await pipeline.run(request, writer, outlet)
        return outcome

    await turn.reply(writer, generate)


async def _count(turn: HttpTurn, target: Target, body: Json) -> None:
    pipeline, request = await _as_chat(turn, target, body, read_count_request(body))
    turn.json({"input_tokens": await count_prompt(pipeline, request)})


async def _as_chat(turn: HttpTurn, target: Target, body: Json, fields: PromptFields) -> tuple[Pipeline, Json]:
    """The chat request, and the pipeline that runs it. From here on, nothing can be relayed."""
    turn.client_headers, turn.query = chat_headers(turn.client_headers), ""
    pipeline = await turn.pipeline(target, translated=True)
    translation = translate(target.addressed(body), fields, pipeline.dialect)
    turn.record.dropped_tools = translation.dropped_tools
    request, pipeline.policy = under_policy(translation, pipeline.policy)
    return pipeline, request


async def _relay(turn: HttpTurn, target: Target, body: Json, raw: bytes) -> bool:
    """Let the backend's own route answer, if it should and it can. Returns whether it did."""
    if not await _should_relay(turn, target, body):
        return False
    upstream, settings = target.upstream, turn.settings
    with await relay.send_addressed(turn, target, body, raw) as reply:
        if reply.status not in NO_SUCH_ROUTE or upstream.backend.options.messages == "relay":
            relay.note_lost_budget(turn, target, body)
            await relay.pass_on(turn, upstream, reply, request=raw)
            return True
        with turn.deadline:
            said = await reply.read(settings.max_body_bytes, settings.idle_timeout, turn.charges.reply)
    coding = reply.headers.get("Content-Encoding", "identity")
    if reply.status != 404 or is_about_the_route(said, coding, target.model):
        upstream.note_missing(turn.request.path)
        return False
    turn.adopt_headers(reply.headers, same_body=True)
    turn.whole(said, reply.headers.get("Content-Type", "application/json"), reply.status)
    return True


async def _should_relay(turn: HttpTurn, target: Target, body: Json) -> bool:
    upstream, path = target.upstream, turn.request.path
    setting, is_open = upstream.backend.options.messages, relay.is_listed(turn, path)
    if target.policy.strict_budget or setting == "translate":
        return False
    if setting == "relay":
        if not is_open:
            raise relay.unknown_route(turn)
        return True
    effort = (target.policy.effort_budgets and latest_effort(body)) or effort_in(body)
    if target.policy.has_rules or target.policy.sets_budget(effort, has_cap=True):
        return False
    # count_tokens is relayed only if /v1/messages is. A backend may lack the first and have the second.
    if not is_open or upstream.lacks(MESSAGES) or upstream.lacks(path):
        return False
    with turn.deadline:
        return not (await upstream.dialect(with_bearer(turn.backend_headers()))).is_engine
