"""A turn that came as one HTTP request."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy.core.codec import Json, dumps
from proxy.core.events import Outcome
from proxy.protocols.writer import SSE_TYPE, HttpWriter
from proxy.server.gateway import Gateway
from proxy.server.http.body import decode, read_encoded, read_if_arrived
from proxy.server.http.outlets import UNBUFFERED, BodyOutlet, ClientTimeout, StreamOutlet, WholeResponse
from proxy.server.outlet import ClientOutlet
from proxy.server.parsing import parse_request
from proxy.server.turn import Turn
from proxy.upstream.http.pump import Outlet


class HttpTurn(Turn):
    """A route answers through `json`, `reply`, `outlet` or `stream`, each of which sets the `response`."""

    def __init__(self, request: web.Request, gateway: Gateway, route: str) -> None:
        url = request.rel_url
        super().__init__(gateway, route, request.method, url.raw_path, request.headers, url.raw_query_string)
        self.request = request
        self.response: web.StreamResponse | None = None
        self._stream_type = SSE_TYPE

    @property
    def is_preflight(self) -> bool:
        return self.request.method == "OPTIONS" and "Access-Control-Allow-Methods" in self.reply_headers

    async def read_json(self) -> Json:
        return (await self.parse(await self.read_encoded()))[0]

    async def read_encoded(self) -> bytes:
        if (raw := read_if_arrived(self.request, self.settings, self.charges)) is not None:
            return raw
        with self.gateway.drain.deadline:
            return await read_encoded(self.request, self.settings, self.charges)

    async def parse(self, raw: bytes) -> tuple[Json, bytes]:
        """The parsed body, and its bytes after decompression."""
        if "Content-Encoding" in self.client_headers:
            raw = await decode(raw, self.request, self.settings, self.charges)
        return await parse_request(raw, self.settings, self.charges)

    def reply(self, writer: HttpWriter, generate: Callable[[Outlet], Awaitable[Outcome]]) -> Awaitable[None]:
        """Deliver a reply in the way that its writer asks for."""
        self._stream_type = writer.stream_type or self._stream_type
        return self.deliver(generate, writer.finish, writer.heartbeat if writer.stream_type else None)

    def outlet(self, streams: bool) -> ClientOutlet:
        if streams:
            return self.stream(200, {"Content-Type": self._stream_type, **UNBUFFERED})
        return BodyOutlet(self.json)

    def stream(self, status: int, own_headers: dict[str, str]) -> StreamOutlet:
        self.response = web.StreamResponse(status=status)
        headers = (self.reply_headers, own_headers)
        return StreamOutlet(
            self.request, self.response, headers, self.record, self._client_timeout(), self.snapshot.headroom
        )

    def json(self, body: Json | bytes, status: int = 200) -> None:
        self.whole(body if isinstance(body, bytes) else dumps(body), "application/json", status)

    def whole(self, body: bytes, content_type: str, status: int = 200) -> None:
        self.reply_headers["Content-Type"] = content_type
        self.response = WholeResponse(body, status, self.reply_headers, self.record, self._client_timeout())

    def _client_timeout(self) -> ClientTimeout:
        return ClientTimeout(self.request.protocol, self.record, self.settings.client_timeout)
