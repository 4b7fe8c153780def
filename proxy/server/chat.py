"""POST /v1/chat/completions, and its batch form."""

import asyncio

from aiohttp import web

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.protocols.batch import join_completions, join_outcomes, split_batch
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.chat.stream import ChatStream
from proxy.server.downstream import EventStream
from proxy.server.exchange import Exchange
from proxy.server.headers import TERMINAL_EVENT


async def chat(exchange: Exchange) -> web.StreamResponse:
    body, raw = await exchange.read_json()
    fields = read_fields(ChatFields, body)
    pipeline = await exchange.pipeline(exchange.route_to(fields.model))
    if not fields.stream:
        fold = ChatFold(fields.hides_reasoning)
        return exchange.json(fold.encoded(exchange.conclude(await pipeline.run(body, fold, raw=raw))))

    asked = exchange.request.headers.get(TERMINAL_EVENT)
    terminal_event = exchange.settings.terminal_event if asked is None else asked.lower() in ("true", "1")
    writer = ChatStream(fields, terminal_event)
    with EventStream(exchange, writer.heartbeat) as stream:
        outcome = await pipeline.run(body, writer, stream, raw)
        return await stream.finish(writer.finish(exchange.conclude(outcome, started=stream.started)))


async def batch(exchange: Exchange) -> web.StreamResponse:
    body, _ = await exchange.read_json()
    fields, requests = split_batch(body)
    pipeline = await exchange.pipeline(exchange.route_to(fields.model))
    slots = asyncio.Semaphore(exchange.settings.batch_concurrency)

    async def answer(request: Json) -> tuple[Json, Outcome]:
        fold = ChatFold(fields.hides_reasoning)
        await slots.acquire()
        outcome = await pipeline.run(request, fold)
        if outcome.ending.error:
            exchange.conclude(outcome)
        slots.release()  # not after a failure, or the next would start before it is cancelled
        return fold.completion(outcome), outcome

    try:
        async with asyncio.TaskGroup() as group:
            answers = [group.create_task(answer(request)) for request in requests]
    except* ApiError as failures:
        raise failures.exceptions[0] from None
    completions, outcomes = zip(*(task.result() for task in answers), strict=True)
    outcome = exchange.conclude(join_outcomes(outcomes))
    exchange.record.upstream_id, exchange.record.first_token_at = outcome.upstream_id, None
    return exchange.json(join_completions(completions, outcome))
