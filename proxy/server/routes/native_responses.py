"""POST /v1/responses, for an upstream that has its own implementation."""

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.protocols.responses.native import NativeReply, native_request
from proxy.reasoning.budget import resolve_budget
from proxy.server.http.exchange import Exchange
from proxy.upstream.pump import Sink
from proxy.upstream.routing import Upstream


async def relay_response(exchange: Exchange, upstream: Upstream, body: Json) -> None:
    settings, backend, streams = exchange.settings, upstream.backend, bool(body.get("stream"))
    budget = resolve_budget(body, backend.options, body.get("max_output_tokens"))
    headers = exchange.backend_headers()
    dialect = await upstream.detector.dialect(headers)
    data = dumps(native_request(body, dialect, budget))
    path, reuse = "/v1/responses" + exchange.query, not dialect.closes_after_stream
    native, deadline = NativeReply(settings.max_event_bytes), exchange.gateway.drain.deadline

    whole = b""

    async def generate(sink: Sink) -> Outcome:
        nonlocal whole
        try:
            with deadline, await backend.send("POST", path, headers, data, reuse=reuse) as reply:
                await backend.raise_for_status(reply)
                exchange.adopt_headers(reply.headers)
                if streams:
                    await reply.pump(native, sink, settings.idle_timeout)
                    whole = native.feed_end()
                else:
                    whole = native.feed_whole(
                        await reply.read(settings.max_body_bytes, settings.idle_timeout)
                    )
        except ApiError as error:
            native.fail(error)
        exchange.record.upstream_id = native.outcome(budget).upstream_id
        return native.outcome(budget)

    await exchange.deliver(generate, lambda _: whole + native.finish(), native.heartbeat if streams else None)
