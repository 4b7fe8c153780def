"""The one way through: a chat request goes to a backend, and its reply comes back through a writer."""

import asyncio
import time
from collections.abc import Set

from proxy.core.codec import Json, dumps_for_backend
from proxy.core.errors import ApiError
from proxy.core.events import Outcome, Writer
from proxy.dialects.dialect import Dialect
from proxy.dialects.errors import from_reply
from proxy.reasoning.generation import Generation
from proxy.reasoning.plan import Plan, make_plan
from proxy.server.exchange import Exchange
from proxy.telemetry.logs import log
from proxy.upstream.backend import Headers
from proxy.upstream.connection import NO_SINK, Reply
from proxy.upstream.pump import Sink
from proxy.upstream.routing import Upstream

CHAT_PATH = "/v1/chat/completions"


class Pipeline:
    """Runs chat requests on the upstream that serves a model."""

    def __init__(self, exchange: Exchange, upstream: Upstream, dialect: Dialect, headers: Headers) -> None:
        self._exchange = exchange
        self._settings = exchange.settings
        self._upstream = upstream
        self._headers = headers
        self.dialect = dialect

    @classmethod
    async def on(cls, exchange: Exchange, upstream: Upstream) -> "Pipeline":
        headers = exchange.backend_headers()
        return cls(exchange, upstream, await upstream.detector.dialect(headers), headers)

    async def run(
        self, request: Json, writer: Writer, sink: Sink = NO_SINK, raw: bytes | None = None
    ) -> Outcome:
        """Generate one reply. `raw` is the request's own bytes. A backend's failure is in the outcome."""
        backend, model = self._upstream.backend, request["model"]
        refused = backend.refused_fields(model)
        plan, generation = self._prepare(request, writer, refused)
        await self._call(generation, plan.body, sink, raw if plan.body == request else None)

        if generation.error and not generation.began and (blamed := plan.blamed_by(generation.error)):
            refused = refused | blamed
            plan, generation = self._prepare(request, writer, refused)
            await self._call(generation, plan.body, sink)
            if not generation.error:
                backend.remember_refusal(model, refused)
                log.warning("the backend refuses these fields", upstream=backend.name, fields=sorted(blamed))

        if generation.cut:
            continuation, closing = generation.resume()
            if closing:
                sink.write(closing)
            await asyncio.sleep(self.dialect.pause_before_continuing)
            await self._call(generation, continuation, sink)

        if held := generation.flush():
            sink.write(held)
        settlement, counted = generation.settlement(), {}
        if texts := settlement.uncounted():
            counted = await self._upstream.counter.count(texts, self.dialect.tokenize, model, self._headers)
        return settlement.outcome(counted)

    def _prepare(self, request: Json, writer: Writer, refused: Set[str]) -> tuple[Plan, Generation]:
        plan = make_plan(request, self.dialect, self._upstream.backend.options, refused)
        return plan, Generation(
            plan, writer, self._settings.max_event_bytes, self._upstream.counter.count_chunk
        )

    async def _call(self, generation: Generation, body: Json, sink: Sink, raw: bytes | None = None) -> None:
        exchange, streams = self._exchange, bool(body.get("stream"))
        reuse = not (streams and self.dialect.closes_after_stream)
        path = exchange.backend_path(CHAT_PATH)
        try:
            with exchange.gateway.drain.deadline:
                sending = self._upstream.backend.send(
                    "POST", path, self._headers, raw or dumps_for_backend(body), reuse=reuse
                )
                with await sending as reply:
                    await raise_for_status(reply, exchange)
                    exchange.adopt_headers(reply)
                    if reply.is_event_stream(streams):
                        last = await self._read_stream(reply, generation, sink)
                    else:
                        whole = await reply.read(self._settings.max_body_bytes, self._settings.idle_timeout)
                        last = generation.feed_whole(whole)
            if last:
                sink.write(last)
        except ApiError as error:
            generation.interrupt(error)
        finally:
            exchange.record.upstream_id = exchange.record.upstream_id or generation.upstream_id

    async def _read_stream(self, reply: Reply, generation: Generation, sink: Sink) -> bytes:
        generation.on_first_token = self._note_first_token
        await reply.pump(generation, sink, self._settings.idle_timeout)
        if not generation.stopped:
            return generation.feed_end()
        if generation.saw_done:
            await reply.let_end()
        return b""

    def _note_first_token(self) -> None:
        record = self._exchange.record
        record.first_token_at = record.first_token_at or time.perf_counter()


async def raise_for_status(reply: Reply, exchange: Exchange) -> None:
    if not 200 <= reply.status < 300:
        settings = exchange.settings
        body = await reply.read(settings.max_event_bytes, settings.idle_timeout)
        raise from_reply(reply.status, body, reply.headers.get("Retry-After"))


def settle(exchange: Exchange, outcome: Outcome, *, started: bool = False) -> Outcome:
    """Record an outcome. A failure becomes an HTTP error, unless the reply has `started`."""
    exchange.record.outcome = outcome
    if outcome.ending.error and not started:
        raise outcome.ending.error
    return outcome
