"""POST /v1/chat/completions, and its batch form."""

import asyncio

from proxy.core.codec import Json
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.protocols.batch import cost_of_calls, join_completions, join_outcomes, split_batch
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.chat.stream import ChatStream
from proxy.server.headers import TERMINAL_EVENT
from proxy.server.http.turn import HttpTurn

_LARGE_BODY_BYTES = 64 * 1024


async def chat(turn: HttpTurn) -> None:
    raw: bytes | None
    body, raw = await turn.parse(await turn.read_encoded())
    fields = read_fields(ChatFields, body)
    target = turn.route_to(fields.model)
    pipeline, request = await turn.pipeline(target), target.addressed(body)
    writer: ChatFold | ChatStream
    if fields.stream:
        asked = turn.request.headers.get(TERMINAL_EVENT)
        terminal_event = turn.settings.terminal_event if asked is None else asked.lower() in ("true", "1")
        writer = ChatStream(fields, terminal_event, target.shown_model)
    else:
        writer = ChatFold(fields.hides_reasoning, target.shown_model)
    # The client's bytes are sent as they are if nothing changes the request. Otherwise, free them now.
    if request is not body or (len(raw) > _LARGE_BODY_BYTES and pipeline.plan(request).body != request):
        raw = None
    await turn.reply(writer, lambda outlet: pipeline.run(request, writer, outlet, raw))


async def batch(turn: HttpTurn) -> None:
    body = await turn.read_json()
    fields, conversations = split_batch(body)
    turn.charges.request(cost_of_calls(body, len(conversations), turn.settings.batch_concurrency))
    target = turn.route_to(fields.model)
    pipeline = await turn.pipeline(target)
    slots = asyncio.Semaphore(turn.settings.batch_concurrency)
    ended: list[Outcome] = []
    turn.record.batch = ended

    async def answer(messages: list[Json]) -> tuple[Json, Outcome]:
        fold = ChatFold(fields.hides_reasoning, target.shown_model)
        await slots.acquire()
        outcome = await pipeline.run(target.addressed(body | {"messages": messages}), fold)
        ended.append(outcome)
        if outcome.ending.error:
            turn.record.outcome = outcome
            raise outcome.ending.error
        slots.release()  # only on success: a failure cancels the batch, so no more should start
        return fold.completion(outcome), outcome

    answers = [asyncio.create_task(answer(messages)) for messages in conversations]
    try:
        completions, outcomes = zip(*await asyncio.gather(*answers), strict=True)
    finally:
        for task in answers:
            task.cancel()
    turn.record.outcome = outcome = join_outcomes(outcomes)
    turn.record.upstream_id, turn.record.first_token_at = outcome.upstream_id, None
    turn.json(join_completions(completions, outcome))
