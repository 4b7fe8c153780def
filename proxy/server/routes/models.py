"""GET /v1/models: what the upstreams serve and the aliases, as far as the client's key may use them."""

from proxy.core.codec import Json
from proxy.reasoning.budget import SUFFIX
from proxy.reasoning.options import STANDARD_EFFORTS
from proxy.server.http.exchange import Exchange
from proxy.server.routes.relay import relay_to
from proxy.server.turn import Turn


async def list_models(exchange: Exchange) -> None:
    settings, (upstream, *others) = exchange.settings, exchange.snapshot.router.upstreams
    is_edited = others or settings.aliases or settings.list_efforts or exchange.is_restricted
    if not is_edited and upstream.backend.options.models == ["*"]:
        return await relay_to(exchange, upstream)
    return exchange.json({"object": "list", "data": await visible_models(exchange)})


async def visible_models(turn: Turn) -> list[Json]:
    served = {
        str(model.get("id")): model
        for model in await turn.snapshot.router.list_models(turn.backend_headers())
    }
    unlisted = {"object": "model", "created": 0, "owned_by": "thinkgate"}
    aliases = {
        name: served.get(alias.model) or served.get(f"{alias.model}:latest") or unlisted
        for name, alias in turn.settings.aliases.items()
    }
    efforts = ("off", *STANDARD_EFFORTS) if turn.settings.list_efforts else ()
    return [
        model | {"id": name + suffix}
        for name, model in (served | aliases).items()
        if turn.key is None or turn.key.may_use(name)
        for suffix in ("", *(SUFFIX + effort for effort in efforts))
    ]
