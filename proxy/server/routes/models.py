"""GET /v1/models: what the upstreams serve and the aliases, as far as the client's key may use them."""

from proxy.config.policies import ModelName
from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.protocols.responses.catalogue import catalogue_entry, context_window_of
from proxy.reasoning.planning.budget import SUFFIX
from proxy.reasoning.planning.options import STANDARD_EFFORTS
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.relay import relay_to
from proxy.server.turn import Turn
from proxy.telemetry.logs import log

_MOST_NAMES_IN_A_WARNING = 20


async def list_models(turn: HttpTurn) -> None:
    if "client_version" in turn.request.query:  # Only Codex sends this.
        models = await visible_models(turn)
        return turn.json({"object": "list", "data": models, "models": _catalogue(turn, models)})
    settings, (upstream, *others) = turn.settings, turn.snapshot.router.upstreams
    is_edited = others or settings.aliases or settings.list_efforts or turn.is_restricted
    if not is_edited and upstream.backend.options.models == ["*"]:
        return await relay_to(turn, upstream)
    return turn.json({"object": "list", "data": await visible_models(turn)})


async def visible_models(turn: Turn) -> list[Json]:
    served = {
        str(model.get("id")): model
        for model in await turn.snapshot.router.list_models(turn.backend_headers())
    }
    unlisted = {"object": "model", "created": 0, "owned_by": "thinkgate"}
    return [model | {"id": name} for name, model in offered(turn, served, unlisted)]


def offered(turn: Turn, served: dict[str, Json], unlisted: Json) -> list[tuple[str, Json]]:
    """Each name that the client may use, with its model's entry. An alias's model may be `unlisted`."""
    aliases = {
        name: served.get(alias.model) or served.get(f"{alias.model}:latest") or unlisted
        for name, alias in turn.settings.aliases.items()
    }
    efforts = ("off", *STANDARD_EFFORTS) if turn.settings.list_efforts else ()
    return [
        (name + suffix, model)
        for name, model in (served | aliases).items()
        if turn.key is None or turn.key.may_use(name)
        for suffix in ("", *(SUFFIX + effort for effort in efforts))
    ]


async def only_model(turn: Turn) -> str:
    """The model that a request means if it names none. Raises a 400 unless there is exactly one."""
    names = [model["id"] for model in await visible_models(turn) if SUFFIX not in model["id"]]
    if len(names) != 1:
        message = f"`model` is required, since {len(names)} models are served here."
        raise bad_request(message, "model", "missing_required_parameter")
    return str(names[0])


def _catalogue(turn: Turn, models: list[Json]) -> list[Json]:
    windows = {model["id"]: context_window_of(model) or _set_window(turn, model["id"]) for model in models}
    if unknown := [name for name, window in windows.items() if not window]:
        log.warning(
            "Codex will never compact for these models, whose context window is unknown; set context_window",
            models=unknown[:_MOST_NAMES_IN_A_WARNING],
        )
    return [
        catalogue_entry(name, window, turn.settings.base_instructions) for name, window in windows.items()
    ]


def _set_window(turn: Turn, name: str) -> int | None:
    upstream = turn.snapshot.router.find(ModelName.read(name, turn.settings).real)
    return upstream.backend.options.context_window if upstream else None
