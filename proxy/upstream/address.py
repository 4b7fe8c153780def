"""Where an upstream's routes are, and whether the way there is through a forward proxy."""

import ipaddress
import re
import urllib.request

from yarl import URL

from proxy.core.errors import StartupError

# A segment such as /v1 or /v1beta marks the API's root, and so does an Azure deployment.
_HAS_API_ROOT = re.compile(r"/v\d((alpha|beta)\d*)?(/|$)|/openai/deployments/[^/]+$")


class Address:
    def __init__(self, url: str) -> None:
        given = URL(url)
        base = given.raw_path.rstrip("/")
        self.host = given.host or ""
        self.authority = given.authority
        self.origin = given.origin()
        self.proxy = _forward_proxy(given)
        self._root = base.removesuffix("/v1")
        self._api = base if _HAS_API_ROOT.search(base) else f"{base}/v1"
        self._query = given.raw_query_string

    def of(self, path: str) -> str:
        """The backend's path and query for a route, which is already percent-encoded."""
        url = self._api + path[3:] if path.startswith("/v1/") else self._root + path
        if self._query and "api-version=" not in path:
            url += ("&" if "?" in path else "?") + self._query
        return url


def _forward_proxy(url: URL) -> URL | None:
    proxies = urllib.request.getproxies_environment()
    if url.scheme != "https" or "https" not in proxies or _is_loopback(url.host or ""):
        return None
    if urllib.request.proxy_bypass_environment(url.authority, proxies):  # type: ignore[attr-defined]
        return None
    try:
        proxy = URL(proxies["https"] if "://" in proxies["https"] else f"http://{proxies['https']}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise StartupError("HTTPS_PROXY should be a URL such as http://proxy.example:3128")
    return proxy


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
