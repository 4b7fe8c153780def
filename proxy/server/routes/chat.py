"""POST /v1/chat/completions, and its batch form."""

import asyncio

from proxy.core.codec import Json
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.protocols.batch import join_completions, join_outcomes, split_batch, weight_of_calls
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.chat.stream import ChatStream
from proxy.server.headers import TERMINAL_EVENT
from proxy.server.http.turn import Exchange


async def chat(exchange: Exchange) -> None:
    body, raw = await exchange.read_json()
    fields = read_fields(ChatFields, body)
    target = exchange.route_to(fields.model)
    pipeline, request = await exchange.pipeline(target), target.addressed(body)
    writer: ChatFold | ChatStream
    if fields.stream:
        asked = exchange.request.headers.get(TERMINAL_EVENT)
        terminal_event = exchange.settings.terminal_event if asked is None else asked.lower() in ("true", "1")
        writer = ChatStream(fields, terminal_event, target.shown_model)
        heartbeat = writer.heartbeat
    else:
        writer, heartbeat = ChatFold(fields.hides_reasoning, target.shown_model), None
    own_bytes = raw if request is body else None
    await exchange.deliver(
        lambda sink: pipeline.run(request, writer, sink, own_bytes), writer.finish, heartbeat
    )


async def batch(exchange: Exchange) -> None:
    body, _ = await exchange.read_json()
    fields, conversations = split_batch(body)
    exchange.holding.add(weight_of_calls(body, len(conversations), exchange.settings.batch_concurrency))
    target = exchange.route_to(fields.model)
    pipeline = await exchange.pipeline(target)
    slots = asyncio.Semaphore(exchange.settings.batch_concurrency)
    ended: list[Outcome] = []
    exchange.record.batch = ended

    async def answer(messages: list[Json]) -> tuple[Json, Outcome]:
        fold = ChatFold(fields.hides_reasoning, target.shown_model)
        await slots.acquire()
        outcome = await pipeline.run(target.addressed(body | {"messages": messages}), fold)
        ended.append(outcome)
        if outcome.ending.error:
            exchange.record.outcome = outcome
            raise outcome.ending.error
        slots.release()  # not after a failure, or the next would start before it is cancelled
        return fold.completion(outcome), outcome

    answers = [asyncio.create_task(answer(messages)) for messages in conversations]
    try:
        completions, outcomes = zip(*await asyncio.gather(*answers), strict=True)
    finally:
        for task in answers:
            task.cancel()
    exchange.record.outcome = outcome = join_outcomes(outcomes)
    exchange.record.upstream_id, exchange.record.first_token_at = outcome.upstream_id, None
    exchange.json(join_completions(completions, outcome))
