"""The routes that list and describe models, and embeddings."""

import asyncio
from collections.abc import Awaitable, Callable

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_gateway
from proxy.dialects.wire import object_from_backend
from proxy.protocols.ollama.catalogue import VERSION, listed_model, shown_model
from proxy.protocols.ollama.embeddings import embeddings_reply, embeddings_request
from proxy.protocols.ollama.fields import model_in, spelt_plainly
from proxy.protocols.responses.catalogue import context_window_of
from proxy.reasoning.spend import Spend
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.models import offered
from proxy.server.routes.ollama.asking import ask, dialect_of, identified_target
from proxy.server.routes.relayed_usage import UsageFinder
from proxy.server.snapshot import Target
from proxy.upstream.routing import Upstream

_LISTING_TIMEOUT_S = 5

Lister = Callable[[HttpTurn, Upstream], Awaitable[list[Json]]]


async def tags(turn: HttpTurn) -> None:
    served = await _from_every_upstream(turn, _tags_of)
    listed = offered(turn, served, listed_model({"id": ""}))
    turn.json({"models": [entry | {"name": name, "model": name} for name, entry in listed]})


async def loaded(turn: HttpTurn) -> None:
    served, key = await _from_every_upstream(turn, _loaded_in), turn.key
    turn.json({"models": [entry for name, entry in served.items() if key is None or key.may_use(name)]})


async def version(turn: HttpTurn) -> None:
    for upstream in turn.snapshot.router.upstreams:
        if await _is_ollama(turn, upstream):
            return turn.json(await ask(turn, upstream, "/api/version"))
    return turn.json(VERSION)


async def show(turn: HttpTurn) -> None:
    body, target = await _read(turn)
    if await _is_ollama(turn, target.upstream):
        return turn.json(await ask(turn, target.upstream, "/api/show", _addressed(body, target)))
    try:
        entries = await _openai_list(turn, target.upstream)
    except ApiError:
        entries = []  # a backend may serve a model and list none
    windows = (context_window_of(entry) for entry in entries if entry.get("id") == target.model)
    return turn.json(shown_model(next(windows, None) or target.upstream.backend.options.context_window))


async def embed(turn: HttpTurn, *, is_older: bool) -> None:
    body, target = await _read(turn)
    if await _is_ollama(turn, target.upstream):
        path = "/api/embeddings" if is_older else "/api/embed"
        return turn.json(await _embeddings(turn, target, path, _addressed(body, target)))
    request = embeddings_request(body, target.model, is_older=is_older)
    reply: Json = {"data": []}
    if request["input"]:
        turn.charge_stored(said := await _embeddings(turn, target, "/v1/embeddings", request))
        reply = object_from_backend(said)
    return turn.json(embeddings_reply(reply, len(request["input"]), model_in(body), is_older=is_older))


async def _read(turn: HttpTurn) -> tuple[Json, Target]:
    body = spelt_plainly(await turn.read_json())
    return body, await identified_target(turn, model_in(body))


def _addressed(body: Json, target: Target) -> Json:
    return {name: value for name, value in body.items() if name != "name"} | {"model": target.model}


async def _embeddings(turn: HttpTurn, target: Target, path: str, body: Json) -> bytes:
    said, finder = await ask(turn, target.upstream, path, body, runs_model=True), UsageFinder("")
    finder.feed(said)
    if usage := finder.usage():
        turn.record.spends.append(Spend(usage, is_estimated=False))
    return said


async def _is_ollama(turn: HttpTurn, upstream: Upstream) -> bool:
    return (await dialect_of(turn, upstream)).has_ollama_api


async def _from_every_upstream(turn: HttpTurn, list_one: Lister) -> dict[str, Json]:
    """The entries, by name, of the models that each upstream would be sent. One that is down has none."""
    router, errors = turn.snapshot.router, []

    async def entries_of(upstream: Upstream) -> list[Json]:
        try:
            return [each for each in await list_one(turn, upstream) if router.find(_name(each)) is upstream]
        except ApiError as error:
            errors.append(error.bare())
            return []

    listings = await asyncio.gather(*map(entries_of, router.upstreams))
    if len(errors) == len(listings):
        raise errors.pop()
    return {_name(entry): entry for listing in listings for entry in listing}


async def _tags_of(turn: HttpTurn, upstream: Upstream) -> list[Json]:
    if await _is_ollama(turn, upstream):
        return await _ollamas_list(turn, upstream, "/api/tags")
    return list(map(listed_model, await _openai_list(turn, upstream)))


async def _loaded_in(turn: HttpTurn, upstream: Upstream) -> list[Json]:
    return await _ollamas_list(turn, upstream, "/api/ps") if await _is_ollama(turn, upstream) else []


async def _ollamas_list(turn: HttpTurn, upstream: Upstream, path: str) -> list[Json]:
    status, listing = await upstream.backend.ask(path, turn.backend_headers(), _LISTING_TIMEOUT_S)
    if status != 200 or listing is None or not isinstance(entries := listing.get("models") or [], list):
        raise _no_list(upstream, status)
    return [entry for entry in entries if isinstance(entry, dict)]


async def _openai_list(turn: HttpTurn, upstream: Upstream) -> list[Json]:
    status, entries = await upstream.backend.list_models(turn.backend_headers(), _LISTING_TIMEOUT_S)
    if entries is None:
        raise _no_list(upstream, status)
    return entries


def _no_list(upstream: Upstream, status: int) -> ApiError:
    message = f"The backend {upstream.backend.name} answered {status}, with no list of models."
    return ApiError(status, message) if status in (401, 403) else bad_gateway(message)


def _name(entry: Json) -> str:
    return str(entry.get("name"))
