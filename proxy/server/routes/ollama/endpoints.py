"""The paths of Ollama's API, and the two that need no model."""

from functools import partial

from aiohttp import web

from proxy.core.errors import ApiError
from proxy.protocols.ollama.fields import read_chat, read_generate
from proxy.protocols.ollama.frames import error_reply
from proxy.protocols.ollama.native import CHAT, GENERATE
from proxy.server.gateway import Gateway
from proxy.server.http.gate import gated, operational
from proxy.server.http.turn import HttpTurn
from proxy.server.routes import relay
from proxy.server.routes.ollama import generating, models
from proxy.server.routes.ollama.guard import GuardedTurn


def routes(gateway: Gateway) -> list[web.RouteDef]:
    guarded = partial(gated, gateway, shape=error_reply, turn_class=GuardedTurn)
    return [
        web.get("/", operational(gateway, _root)),
        web.post(CHAT, guarded("ollama_chat", partial(generating.serve, read_chat))),
        web.post(GENERATE, guarded("ollama_generate", partial(generating.serve, read_generate))),
        web.get("/api/tags", guarded("ollama_models", models.tags)),
        web.get("/api/ps", guarded("ollama_models", models.loaded)),
        web.get("/api/version", guarded("ollama_models", models.version)),
        web.post("/api/show", guarded("ollama_models", models.show)),
        web.post("/api/embed", guarded("ollama_embed", partial(models.embed, is_older=False))),
        web.post("/api/embeddings", guarded("ollama_embed", partial(models.embed, is_older=True))),
        web.route("*", r"/api/{rest:[\s\S]*}", guarded("relay", _relay_if_opened)),
    ]


async def _root(turn: HttpTurn) -> None:
    """Ollama's clients look for these words before anything else."""
    is_browser = "text/html" in turn.request.headers.get("Accept", "")
    turn.reply_headers["Vary"] = "Accept, Origin"
    if is_browser:
        turn.reply_headers["Location"] = "status"
    turn.whole(b"Ollama is running", "text/plain; charset=utf-8", 302 if is_browser else 200)


async def _relay_if_opened(turn: HttpTurn) -> None:
    """Ollama's other routes pull, create and delete models."""
    if not relay.is_listed(turn, turn.request.path):
        missing = relay.unknown_route(turn)
        advice = "Ollama's other routes are closed unless `relay_routes` lists them."
        if turn.request.path == "/api/pull":  # `ollama run` tries this for any name that it does not find
            advice += " If you ran a model, there is no such model: check its name, or pull it at the server."
        raise ApiError(404, f"{missing.message} {advice}", code=missing.code)
    await relay.relay(turn)
