"""The routes that thinkgate passes on untouched, and the list of models."""

import re
from fnmatch import fnmatchcase
from urllib.parse import unquote

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.server.http.body import body_pieces
from proxy.server.http.exchange import Exchange
from proxy.upstream.connection import Body
from proxy.upstream.routing import Upstream

# A backend may resolve these to a path that is not on the list.
_ROUNDABOUT = re.compile(r"(^|/)\.\.?(/|;|$)|//|\\|%2e|%2f|%5c|[\x00-\x1f]", re.IGNORECASE)
# Relaying another spelling of thinkgate's own routes would be a way around the budget.
_OWN_ROUTES = re.compile(r"/v1/(chat/completions(/batch)?|responses)/?(;.*)?", re.IGNORECASE)
# The routes that are known to generate no text, which alone stay open under a strict budget.
_GENERATES_NOTHING = re.compile(
    r"(/v[12])?/(embeddings|rerank|score|classify|moderations|tokenize|detokenize|messages/count_tokens"
    r"|responses/input_tokens|audio/(speech|transcriptions|translations)|images/\w+)"
)


class _Untouched:
    stopped = False

    def feed(self, data: bytes) -> bytes:
        return data


async def list_models(exchange: Exchange) -> None:
    router = exchange.gateway.router
    if len(router.upstreams) == 1 and router.upstreams[0].backend.options.models == ["*"]:
        return await relay_to(exchange, router.upstreams[0])
    return exchange.json({"object": "list", "data": await router.list_models(exchange.backend_headers())})


async def relay(exchange: Exchange) -> None:
    request, router = exchange.request, exchange.gateway.router
    path = _relayable_path(exchange)
    if len(router.upstreams) == 1:
        return await relay_to(exchange, router.upstreams[0])
    if path.startswith("/v1/models/"):
        return await relay_to(exchange, router.route(path.removeprefix("/v1/models/")))
    if not request.body_exists or request.content_type.startswith("multipart/"):
        return await relay_to(exchange, router.upstreams[0])
    raw = await exchange.read_encoded()
    model = (await _json_in(exchange, raw)).get("model")
    return await relay_to(
        exchange, router.route(model) if isinstance(model, str) else router.upstreams[0], raw
    )


async def relay_to(exchange: Exchange, upstream: Upstream, raw: bytes | None = None) -> None:
    request, settings = exchange.request, exchange.settings
    exchange.record.upstream = upstream.backend.name
    may_generate = request.method not in ("GET", "HEAD", "DELETE") and not _GENERATES_NOTHING.fullmatch(
        request.path
    )
    if may_generate and upstream.backend.options.strict_budget:
        message = (
            f"{request.rel_url.raw_path[:200]} is closed, since it has no budget and budgets are strict here."
        )
        raise ApiError(403, message, code="route_closed")
    body: Body = raw
    if raw is None and request.body_exists:
        body = await exchange.read_encoded() if request.content.is_eof() else body_pieces(request, settings)
    headers = exchange.backend_headers(same_body=True)
    dialect = await upstream.detector.dialect(exchange.backend_headers())
    # A body that streams cannot be sent twice, so it must not meet a stale connection.
    reuse = isinstance(body, bytes | None) and not dialect.closes_after_stream
    path = request.rel_url.raw_path + exchange.query

    client = None
    try:
        with (
            exchange.gateway.drain.deadline,
            await upstream.backend.send(
                request.method, path, headers, body, reuse=reuse, decode=False
            ) as reply,
        ):
            exchange.adopt_headers(reply.headers, same_body=True)
            client = exchange.stream(reply.status, {})
            client.write(b"")
            await reply.pump(_Untouched(), client, settings.idle_timeout)
    except ApiError as error:
        if client is None:
            raise
        # In a format that is not ours, a broken connection is the only way to say "incomplete".
        exchange.record.error = error.bare()
        return await client.break_off()
    return await client.finish(b"")


async def _json_in(exchange: Exchange, raw: bytes) -> Json:
    """A relayed body may be anything, so one that is not a JSON object only names no model."""
    try:
        return (await exchange.parse(raw))[0]
    except ApiError as error:
        if error.status != 400:
            raise
        return {}


def _relayable_path(exchange: Exchange) -> str:
    method, raw_path = exchange.request.method, exchange.request.rel_url.raw_path
    path = unquote(raw_path)
    patterns = exchange.settings.relay_routes
    # A backend may take another letter case, a trailing slash or a parameter for the same route.
    plain = path.partition(";")[0].rstrip("/").lower()
    excluded = any(
        fnmatchcase(plain, each[1:].rstrip("/").lower()) for each in patterns if each.startswith("!")
    )
    listed = not excluded and any(fnmatchcase(path, pattern) for pattern in patterns)
    if not listed or _ROUNDABOUT.search(path) or (method == "POST" and _OWN_ROUTES.fullmatch(path)):
        raise ApiError(404, f"There is no route {method} {raw_path[:200]}.", code="unknown_route")
    return path
