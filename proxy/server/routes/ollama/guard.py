"""Ollama's own guards against web pages.

Any page can send a request to a loopback address, and with a name of its own that resolves there it can
read the reply too. thinkgate replaces the `Host`, so the Ollama behind it can no longer refuse those.
"""

import ipaddress
import re
import socket

from aiohttp import web

from proxy.core.errors import ApiError
from proxy.server.gateway import Gateway
from proxy.server.headers import cors
from proxy.server.http.turn import HttpTurn

_OWN_ORIGINS = re.compile(
    r"https?://(localhost|127\.0\.0\.1|0\.0\.0\.0)(:[0-9]+)?|(app|file|tauri|vscode-webview|vscode-file)://.*"
)
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")
_PORT = re.compile(r":[0-9]*$")
_THIS_MACHINE = socket.gethostname().lower()


class GuardedTurn(HttpTurn):
    """With keys, or on an address that other machines reach, only `cors_origins` matters."""

    def __init__(self, request: web.Request, gateway: Gateway, route: str) -> None:
        super().__init__(request, gateway, route)
        self._is_guarded = not self.settings.has_keys and _is_loopback(self.settings.host)
        if self._is_guarded and _OWN_ORIGINS.fullmatch(origin := request.headers.get("Origin", "")):
            self._cors = cors(request.headers, [origin])
            self.reply_headers.update(self._cors)

    def check_key(self) -> None:
        super().check_key()
        if not self._is_guarded:
            return
        given = self.request.headers
        if not _is_local(given.get("Host", "")):
            raise ApiError(
                403, "The `Host` header names no local address. To allow it, give thinkgate a key."
            )
        if given.get("Origin") and not self._cors:
            raise ApiError(403, "This `Origin` is not allowed. To allow it, add it to `cors_origins`.")


def _is_loopback(host: str) -> bool:
    address = _address_in(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _is_local(host_header: str) -> bool:
    host = _PORT.sub("", host_header).lower()
    if address := _address_in(host):
        return address.is_private  # loopback and 0.0.0.0 count as private
    return host in ("", "localhost", _THIS_MACHINE) or host.endswith(_LOCAL_SUFFIXES)


def _address_in(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return None
