"""One upstream: where it is and how to call it."""

import asyncio
import re
import ssl
import time

import aiohttp
from multidict import CIMultiDict

from proxy.config.settings import Settings, UpstreamSettings
from proxy.core.charges import FREE, Chargeable
from proxy.core.codec import Json, loads, object_in
from proxy.core.errors import ApiError, StartupError, bad_gateway
from proxy.dialects.errors import from_reply
from proxy.dialects.known import DIALECTS, by_host
from proxy.telemetry.headroom import headroom_under, no_room
from proxy.upstream.address import Address
from proxy.upstream.http.pool import Body, Pool
from proxy.upstream.http.pump import went_silent
from proxy.upstream.http.response import BackendResponse

Headers = CIMultiDict[str]

CREDENTIALS = ("Authorization", "X-Api-Key", "Api-Key")

_RECONNECT_EVERY_S = 0.1
_LONGEST_ERROR_BYTES = 1024 * 1024
_SHORTEST_REAL_KEY = 8
_SMALL_REPLY_BYTES = 16 * 1024
_PARSED_FACTOR = 12  # a list of token ids takes this many times the size of its JSON


class Backend:
    def __init__(self, options: UpstreamSettings, settings: Settings) -> None:
        self.options = options
        self.settings = settings
        self.address = Address(options.url)
        self.name = options.name or self.address.authority
        self.full_name = f"upstream {self.name} {options.url}"  # the same in every worker, and after a reload
        self.fixed_dialect = DIALECTS.get(options.dialect) or by_host(self.address.host)
        self._headroom = headroom_under(settings.memory_limits().resident_bytes)
        self._pool = Pool(
            self.address.origin,
            self.address.proxy,
            _tls(options),
            settings.connect_timeout,
            settings.idle_timeout,
            self._headroom,
        )
        self._is_up = False
        self.outages = 0

    @property
    def is_one_deployment(self) -> bool:
        """An Azure deployment has no list of models."""
        return "/deployments/" in self.options.url

    def is_same_as(self, other: "Backend") -> bool:
        ours, theirs = self.options, other.options
        return (ours.url, ours.key, ours.dialect) == (theirs.url, theirs.key, theirs.dialect)

    async def close(self) -> None:
        await self._pool.close()

    async def send(
        self,
        method: str,
        path: str,
        headers: Headers,
        body: Body,
        *,
        reuse: bool = True,
        decode: bool = True,
        charges: Chargeable = FREE,
    ) -> BackendResponse:
        """Send a request and wait for the reply's headers. `path` is already percent-encoded."""
        target = self.address.of(path)
        if self.options.key:
            headers = self._with_key(headers, self.options.key.get_secret_value())
        give_up_at = None
        while True:
            try:
                reply = await self._pool.send(
                    method, target, headers, body, reuse=reuse, decode=decode, charges=charges
                )
            except aiohttp.ClientConnectorError as error:
                # Nothing has reached a backend that is restarting, so it is safe to try again.
                give_up_at = give_up_at or time.monotonic() + self.settings.restart_grace
                if self._is_up and time.monotonic() < give_up_at:
                    await asyncio.sleep(_RECONNECT_EVERY_S)
                    continue
                self.outages += self._is_up
                self._is_up = False
                way = " through HTTPS_PROXY" if self.address.proxy else ""
                message = f"The backend {self.name} cannot be reached{way}: {error.os_error}."
                raise ApiError(502, message, is_outage=True) from None
            except aiohttp.ClientHttpProxyError as error:
                raise bad_gateway(
                    f"HTTPS_PROXY answered {error.status} for the backend {self.name}."
                ) from None
            except aiohttp.ClientError as error:
                raise bad_gateway(f"The backend {self.name} gave no reply: {type(error).__name__}.") from None
            except TimeoutError:
                seconds = self.settings.connect_timeout
                raise bad_gateway(
                    f"The backend {self.name} accepted no connection in {seconds:g} seconds."
                ) from None
            self._is_up = True
            return reply

    async def raise_for_status(self, reply: BackendResponse) -> None:
        if not 200 <= reply.status < 300:
            raise self._error_of(reply, await self.read_error(reply))

    async def read_error(self, reply: BackendResponse) -> bytes:
        """A backend may quote the upstream's key in an error, and a client must not see it."""
        with reply:
            body = await reply.read_start(_LONGEST_ERROR_BYTES, self.settings.idle_timeout)
        if not self.options.key:
            return body
        key = self.options.key.get_secret_value().encode()
        if len(key) < _SHORTEST_REAL_KEY:  # a placeholder such as "x" is also a part of ordinary words
            return re.sub(rb"(?<!\w)%b(?!\w)" % re.escape(key), b"***", body)
        return body.replace(key, b"***")

    def parse_side_reply(self, raw: bytes) -> Json | None:
        """It may hold a whole prompt. Raises a 503 if there is no room for that."""
        if len(raw) > _SMALL_REPLY_BYTES and not self._headroom.admits(len(raw) * _PARSED_FACTOR):
            raise no_room()
        return object_in(raw)

    async def ask(
        self,
        path: str,
        headers: Headers,
        timeout: float,
        body: Json | None = None,
        charges: Chargeable = FREE,
    ) -> tuple[int, Json | None]:
        """A side request, with the client's credentials. Raises ApiError if nothing answers."""
        status, raw = await self._fetch(path, headers, timeout, body, charges)
        return status, self.parse_side_reply(raw)

    async def list_models(self, headers: Headers, timeout: float) -> tuple[int, list[Json] | None]:
        """The status of /v1/models, and its entries if it answered with a list."""
        status, raw = await self._fetch("/v1/models", headers, timeout, None, FREE)
        try:
            listing = loads(raw) if status == 200 else None
        except ValueError:
            listing = None
        # Together sends the bare list. Ollama sends null for an empty one.
        entries = (listing["data"] or []) if isinstance(listing, dict) and "data" in listing else listing
        if not isinstance(entries, list):
            return status, None
        return status, [each for each in entries if isinstance(each, dict)]

    async def _fetch(
        self, path: str, headers: Headers, timeout: float, body: Json | None, charges: Chargeable
    ) -> tuple[int, bytes]:
        method = "GET" if body is None else "POST"
        try:
            async with asyncio.timeout(timeout):
                with await self.send(method, path, headers, body, charges=charges) as reply:
                    return reply.status, await reply.read(self.settings.max_body_bytes, timeout)
        except TimeoutError:
            raise went_silent(timeout) from None

    def _with_key(self, headers: Headers, key: str) -> Headers:
        headers = headers.copy()
        for name in CREDENTIALS:
            headers.popall(name, None)
        if self.fixed_dialect and self.fixed_dialect.key_header:
            headers[self.fixed_dialect.key_header] = key
        else:
            headers["Authorization"] = f"Bearer {key}"
        return headers

    def _error_of(self, reply: BackendResponse, body: bytes) -> ApiError:
        key = self.options.key
        error = from_reply(reply.status, body, reply.headers.get("Retry-After"))
        error.headers = reply.headers
        if reply.status in (401, 403) and (key or self.settings.has_keys):
            error.blames_proxys_key = True
            fault = (
                "refused the key that thinkgate holds for it"
                if key
                else "wants a key, and thinkgate has none for it"
            )
            error.message += f" (The upstream {fault}. The fault is not in your key.)"
        return error


def _tls(options: UpstreamSettings) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=options.ca_file) if options.ca_file else True
    except OSError as error:
        raise StartupError(f"ca_file {options.ca_file} cannot be used: {error}") from None
