"""One upstream: where it is, how to call it, and which fields it has refused."""

import asyncio
import fnmatch
import re
import ssl
import time
from collections.abc import Mapping, Set

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.config.settings import Settings, UpstreamSettings
from proxy.core.codec import Json, dumps_for_backend, object_in
from proxy.core.errors import ApiError, StartupError, bad_gateway
from proxy.dialects.errors import from_reply
from proxy.upstream.connection import Body, Pool, Reply
from proxy.upstream.pump import went_silent

Headers = CIMultiDict[str]

_REFUSAL_LASTS_S = 600
_MOST_REFUSALS = 1024
_RECONNECT_EVERY_S = 0.1


class Backend:
    def __init__(self, options: UpstreamSettings, settings: Settings) -> None:
        self.options = options
        self.settings = settings
        url = URL(options.url)
        self.host = url.host or ""
        self.name = options.name or url.authority
        self._root = str(url).rstrip("/").removesuffix("/v1")
        # Hosted APIs may keep their routes under another version, such as /v1beta/openai.
        self._api = str(url) if re.search(r"/v\d", url.path) else f"{self._root}/v1"
        self._globs = re.compile("|".join(map(fnmatch.translate, options.models)))
        self._pool = Pool(_tls(options), settings.connect_timeout)
        self._refusals: dict[str, tuple[float, Set[str]]] = {}
        self._is_up = False
        self.outages = 0

    async def close(self) -> None:
        await self._pool.close()

    def serves(self, model: str) -> bool:
        return model in self.options.models or self._globs.match(model) is not None

    async def send(
        self, method: str, path: str, headers: Headers, body: Body, *, reuse: bool = True, decode: bool = True
    ) -> Reply:
        """Send a request and wait for the reply's headers. `path` is already percent-encoded."""
        url = URL(self._api + path[3:] if path.startswith("/v1/") else self._root + path, encoded=True)
        if self.options.key:
            headers = headers.copy()
            headers["Authorization"] = f"Bearer {self.options.key.get_secret_value()}"
        give_up_at = None
        while True:
            try:
                async with asyncio.timeout(self.settings.idle_timeout):
                    reply = await self._pool.send(method, url, headers, body, reuse=reuse, decode=decode)
            except aiohttp.ClientConnectorError as error:
                # Nothing has reached a backend that is restarting, so it is safe to knock again.
                give_up_at = give_up_at or time.monotonic() + self.settings.restart_grace
                if self._is_up and time.monotonic() < give_up_at:
                    await asyncio.sleep(_RECONNECT_EVERY_S)
                    continue
                self.outages += self._is_up
                self._is_up = False
                raise bad_gateway(f"The backend {self.name} cannot be reached: {error.os_error}.") from None
            except aiohttp.ClientError as error:
                # The client's body, streaming through, may have broken a limit.
                if isinstance(error.__cause__, ApiError):
                    raise error.__cause__ from None
                raise bad_gateway(f"The backend {self.name} gave no reply: {type(error).__name__}.") from None
            except TimeoutError:
                raise went_silent(self.settings.idle_timeout) from None
            self._is_up = True
            return reply

    async def raise_for_status(self, reply: Reply) -> None:
        if not 200 <= reply.status < 300:
            with reply:
                body = await reply.read(self.settings.max_event_bytes, self.settings.idle_timeout)
            raise from_reply(reply.status, body, reply.headers.get("Retry-After"))

    async def ask(
        self, path: str, headers: Headers, timeout: float, body: Json | None = None
    ) -> tuple[int, Json | None]:
        """A small side request, with the client's credentials. Raises ApiError if nothing answers."""
        method, data = ("GET", None) if body is None else ("POST", dumps_for_backend(body))
        try:
            async with asyncio.timeout(timeout):
                with await self.send(method, path, headers, data) as reply:
                    return reply.status, object_in(await reply.read(self.settings.max_body_bytes, timeout))
        except TimeoutError:
            raise went_silent(timeout) from None

    def refused_fields(self, model: str) -> Set[str]:
        until, fields = self._refusals.get(model, (0.0, frozenset()))
        return fields if fields and time.monotonic() < until else frozenset()

    def remember_refusal(self, model: str, fields: Set[str]) -> None:
        if len(self._refusals) >= _MOST_REFUSALS:
            del self._refusals[next(iter(self._refusals))]
        self._refusals[model] = (time.monotonic() + _REFUSAL_LASTS_S, fields)


def models_in(listing: Mapping[str, object] | None) -> list[Json]:
    data = listing.get("data") if listing else None
    return [model for model in data if isinstance(model, dict)] if isinstance(data, list) else []


def _tls(options: UpstreamSettings) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=options.ca_file) if options.ca_file else True
    except OSError as error:
        raise StartupError(f"ca_file {options.ca_file} cannot be used: {error}") from None
