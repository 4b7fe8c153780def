"""The routes."""

from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from proxy.core.errors import ApiError
from proxy.server import chat, relay, responses, stored
from proxy.server.drain import shutting_down
from proxy.server.exchange import Exchange
from proxy.server.gate import gated, operational
from proxy.server.gateway import Gateway
from proxy.telemetry import metrics

# Bodies are decoded only where thinkgate reads them, so that relayed ones stay as they came.
HANDLER_OPTIONS: dict[str, Any] = {"auto_decompress": False, "access_log": None}


def create_app(gateway: Gateway) -> web.Application:
    async def lifetime(_: web.Application) -> AsyncIterator[None]:
        async with gateway.running():
            yield

    app = web.Application(handler_args=HANDLER_OPTIONS)
    app.cleanup_ctx.append(lifetime)
    app.add_routes(
        [
            web.post("/v1/chat/completions", gated(gateway, "chat", chat.chat)),
            web.post("/v1/chat/completions/batch", gated(gateway, "batch", chat.batch)),
            web.post("/v1/responses", gated(gateway, "responses", responses.create)),
            web.get("/v1/responses", gated(gateway, "responses", responses.refuse_websocket)),
            web.get("/v1/responses/{id}", gated(gateway, "stored", stored.retrieve)),
            web.delete("/v1/responses/{id}", gated(gateway, "stored", stored.delete)),
            web.get("/v1/responses/{id}/input_items", gated(gateway, "stored", stored.list_input_items)),
            web.get("/v1/models", gated(gateway, "models", relay.list_models)),
            web.get("/healthz", operational(gateway, _healthz, needs_key=False)),
            web.get("/readyz", operational(gateway, _readyz, needs_key=False)),
            web.get("/metrics", operational(gateway, _metrics, needs_key=True)),
            web.route("*", r"/{rest:[\s\S]*}", gated(gateway, "relay", relay.relay)),
        ]
    )
    return app


async def _healthz(exchange: Exchange) -> web.Response:
    return exchange.json({"status": "ok"})


async def _readyz(exchange: Exchange) -> web.Response:
    if exchange.gateway.drain.begun:
        raise shutting_down()
    if not await exchange.gateway.router.any_ready():
        raise ApiError(503, "No upstream answers.")
    return exchange.json({"status": "ready"})


async def _metrics(exchange: Exchange) -> web.Response:
    exchange.gateway.reporter.flush()
    return web.Response(
        body=exchange.gateway.metrics.exposition(), headers={"Content-Type": metrics.CONTENT_TYPE}
    )
