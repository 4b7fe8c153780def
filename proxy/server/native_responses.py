"""POST /v1/responses, for an upstream that has its own implementation."""

from aiohttp import web

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError
from proxy.protocols.responses.native import NativeReply, native_request
from proxy.reasoning.budget import resolve_budget
from proxy.server.downstream import EventStream
from proxy.server.exchange import Exchange
from proxy.upstream.routing import Upstream


async def relay_response(exchange: Exchange, upstream: Upstream, body: Json) -> web.StreamResponse:
    settings, backend, streams = exchange.settings, upstream.backend, bool(body.get("stream"))
    budget = resolve_budget(body, backend.options, body.get("max_output_tokens"))
    headers = exchange.backend_headers()
    dialect = await upstream.detector.dialect(headers)
    data = dumps(native_request(body, dialect, budget))
    path, reuse = "/v1/responses" + exchange.query, not dialect.closes_after_stream
    native, deadline = NativeReply(settings.max_event_bytes), exchange.gateway.drain.deadline

    async def call(stream: EventStream | None) -> bytes:
        try:
            with deadline, await backend.send("POST", path, headers, data, reuse=reuse) as reply:
                await backend.raise_for_status(reply)
                exchange.adopt_headers(reply.headers)
                if stream is None:
                    return native.feed_whole(await reply.read(settings.max_body_bytes, settings.idle_timeout))
                await reply.pump(native, stream, settings.idle_timeout)
                return native.feed_end()
        except ApiError as error:
            native.fail(error)
            return b""
        finally:
            exchange.record.upstream_id = native.outcome(budget).upstream_id

    if not streams:
        whole = await call(None)
        exchange.conclude(native.outcome(budget))
        return exchange.json(whole)
    with EventStream(exchange, native.heartbeat) as stream:
        last = await call(stream)
        exchange.conclude(native.outcome(budget), started=stream.started)
        return await stream.finish(last + native.finish())
