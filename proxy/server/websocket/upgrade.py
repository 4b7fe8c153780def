"""GET /v1/responses, which opens a WebSocket. An upgrade that succeeds is not a request: its turns are."""

import contextlib
import re

from aiohttp import web
from aiohttp.typedefs import Handler
from multidict import CIMultiDict

from proxy.core.errors import ApiError, bad_request
from proxy.server import headers
from proxy.server.gateway import Gateway
from proxy.server.http.connections import may_keep_head
from proxy.server.http.gate import gated
from proxy.server.http.turn import HttpTurn
from proxy.server.routes.responses.unstored import Unstored
from proxy.server.runtime.drain import shutting_down
from proxy.server.websocket.frames import VERSION, accept_key
from proxy.server.websocket.socket import Socket
from proxy.server.websocket.turn import Shared
from proxy.server.websocket.wire import Wire
from proxy.telemetry.headroom import no_room

_BYTES_OF_A_SOCKET = 32 * 1024
_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")


def upgrading(gateway: Gateway) -> Handler:
    sockets = 0

    async def handle(request: web.Request) -> web.StreamResponse:
        nonlocal sockets
        try:
            response = _accept(HttpTurn(request, gateway, "responses"), sockets)
        except ApiError as error:
            return await _refuse(request, gateway, error.bare())
        sockets += 1
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await Socket(_shared(request, gateway)).serve()
        finally:
            sockets -= 1
        return response

    return handle


def _accept(upgrade: HttpTurn, sockets: int) -> web.StreamResponse:
    """The reply that opens the socket. Raises ApiError."""
    upgrade.check_key()
    request, settings = upgrade.request, upgrade.settings
    given = request.headers
    if given.get("Upgrade", "").lower() != "websocket":
        error = ApiError(405, "Use POST on /v1/responses, or open a WebSocket.", code="method_not_allowed")
        error.headers = {"Allow": "POST"}
        raise error
    if not settings.websocket:  # On a 426, Codex falls back to HTTP at once.
        raise ApiError(426, "Responses over WebSocket are off here: use POST.", code="unsupported_protocol")
    # A browser sends no preflight for a socket, so any page could otherwise open one.
    if "Origin" in given and not headers.cors(given, settings.cors_origins):
        raise ApiError(403, "This origin is not in `cors_origins`.", code="origin_not_allowed")
    if not _is_handshake(request):
        error = bad_request(
            f"This is not a valid handshake for WebSocket version {VERSION}.", code="malformed_request"
        )
        error.headers = {"Sec-WebSocket-Version": VERSION}
        raise error
    if upgrade.gateway.drain.begun:
        raise shutting_down()
    if sockets >= (most := upgrade.snapshot.limits.sockets):
        raise ApiError(503, f"thinkgate is at its limit of {most} open sockets.", retry_after="1")
    head_bytes = headers.memory_beyond_the_usual(request.raw_headers)
    if not (upgrade.snapshot.headroom.admits(_BYTES_OF_A_SOCKET) and may_keep_head(request, head_bytes)):
        raise no_room()

    response = web.StreamResponse(status=101, headers=upgrade.reply_headers)
    response.headers.update(Upgrade="websocket", Connection="upgrade")
    response.headers["Sec-WebSocket-Accept"] = accept_key(given["Sec-WebSocket-Key"])
    response.force_close()
    return response


def _is_handshake(request: web.Request) -> bool:
    given = request.headers
    return (
        request.method == "GET"
        and not request.body_exists
        and "upgrade" in given.get("Connection", "").lower().replace(" ", "").split(",")
        and given.get("Sec-WebSocket-Version") == VERSION
        and _KEY.fullmatch(given.get("Sec-WebSocket-Key", "")) is not None
    )


async def _refuse(request: web.Request, gateway: Gateway, error: ApiError) -> web.StreamResponse:
    """A refused upgrade is a request like any other, with its log line."""

    async def route(_: HttpTurn) -> None:
        raise error

    return await gated(gateway, "responses", route)(request)


def _shared(request: web.Request, gateway: Gateway) -> Shared:
    given = [pair for pair in request.headers.items() if not pair[0].lower().startswith("sec-websocket-")]
    url, wire = request.rel_url, Wire(request, gateway)
    return Shared(
        gateway, wire, Unstored(gateway.memory), url.raw_path, CIMultiDict(given), url.raw_query_string
    )
