"""/status for a person, and /status.json for a program."""

import asyncio
import base64
import ipaddress
from collections.abc import Iterator

from aiohttp import web
from yarl import URL

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.server.gateway import Gateway
from proxy.server.headers import credentials
from proxy.server.http.gate import operational
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.operations import router_of
from proxy.server.status.figures import Figures, QuotaUse
from proxy.upstream.backend import Headers
from proxy.upstream.routing import Upstream


def routes(gateway: Gateway) -> list[web.RouteDef]:
    return [
        web.get("/status", operational(gateway, _page)),
        web.get("/status.json", operational(gateway, _json)),
    ]


async def _json(turn: HttpTurn) -> None:
    turn.json((await _figures(turn)).as_json())


async def _page(turn: HttpTurn) -> None:
    figures = await _figures(turn)
    from proxy.server.status.page import as_html  # it loads Jinja

    turn.reply_headers["X-Frame-Options"] = "SAMEORIGIN"
    html = as_html(figures, turn.settings, f"{turn.request.scheme}://{turn.request.host}")
    turn.whole(html.encode(errors="replace"), "text/html; charset=utf-8")


async def _figures(turn: HttpTurn) -> Figures:
    _check_access(turn)
    turn.reply_headers["Cache-Control"] = "no-store"
    with router_of(turn) as router:
        upstreams = await asyncio.gather(*map(_state_of, router.upstreams))
    gateway = turn.gateway
    gateway.reporter.flush()
    quotas = [
        QuotaUse(name, quota, gateway.quotas.spent(name, quota))
        for name, key in turn.settings.keys.items()
        if (quota := key.reasoning_quota)
    ]
    return Figures(upstreams, *gateway.board.running(), gateway.board.totals(), quotas)


async def _state_of(upstream: Upstream) -> Json:
    is_up = await upstream.detector.is_ready()
    dialect = await upstream.dialect(Headers()) if is_up else upstream.backend.fixed_dialect
    return {"name": upstream.backend.name, "dialect": dialect and dialect.name, "up": is_up}


def _check_access(turn: HttpTurn) -> None:
    settings = turn.settings
    if not turn.snapshot.keys.opens_metrics([*credentials(turn.client_headers), *_basic_password(turn)]):
        error = turn.wrong_key()
        turn.reply_headers["WWW-Authenticate"] = 'Basic realm="thinkgate: the password is the key"'
        raise error
    # Any web site can point its own name at 127.0.0.1, and a browser would then let it read this page.
    is_open = not (settings.has_keys or settings.metrics_key)
    if is_open and _is_loopback(settings.host) and not _is_loopback(_host_of(turn)):
        raise ApiError(403, "With no keys, the status is shown only under the name localhost or its address.")


def _basic_password(turn: HttpTurn) -> Iterator[str]:
    """A browser can send a key in no other way. No other route takes this, since a browser repeats it."""
    scheme, _, encoded = turn.client_headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            yield base64.b64decode(encoded).decode().partition(":")[2]
        except ValueError:
            return


def _host_of(turn: HttpTurn) -> str:
    try:
        return URL(f"//{turn.client_headers.get('Host', 'localhost')}").host or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
