"""The routes."""

from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from proxy.server.gateway import Gateway
from proxy.server.http.gate import gated, operational
from proxy.server.routes import chat, messages, models, operations, relay, status
from proxy.server.routes.ollama import endpoints as ollama
from proxy.server.routes.responses import endpoints as responses
from proxy.server.websocket.upgrade import upgrading

# Bodies are decoded only where thinkgate reads them, so that relayed ones stay as they came.
HANDLER_OPTIONS: dict[str, Any] = {"auto_decompress": False, "access_log": None, "read_bufsize": 32 * 1024}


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
            *responses.routes(gateway),
            web.get("/v1/responses", upgrading(gateway)),
            *messages.routes(gateway),
            *ollama.routes(gateway),
            web.get("/v1/models", gated(gateway, "models", models.list_models)),
            web.get("/healthz", operational(gateway, operations.healthz)),
            web.get("/readyz", operational(gateway, operations.readyz)),
            web.get("/metrics", operational(gateway, operations.scrape)),
            *status.routes(gateway),
            web.route("*", r"/{rest:[\s\S]*}", gated(gateway, "relay", relay.relay)),
        ]
    )
    return app
