"""An exchange is a turn that came as one HTTP request."""

from aiohttp import web

from proxy.core.codec import Json, dumps, read_request
from proxy.server.gateway import Gateway
from proxy.server.http.body import decode, read_encoded
from proxy.server.http.downstream import EVENT_STREAM, Downstream, WholeBody
from proxy.server.outlet import Outlet
from proxy.server.turn import Turn


class Exchange(Turn):
    """A route answers through `json`, `outlet` or `stream`, each of which sets the `response`."""

    def __init__(self, request: web.Request, gateway: Gateway, route: str) -> None:
        url = request.rel_url
        super().__init__(gateway, route, request.method, url.raw_path, request.headers, url.raw_query_string)
        self.request = request
        self.response: web.StreamResponse | None = None

    @property
    def is_preflight(self) -> bool:
        return self.request.method == "OPTIONS" and "Access-Control-Allow-Methods" in self.reply_headers

    async def read_json(self) -> tuple[Json, bytes]:
        raw = await decode(await read_encoded(self.request, self.settings), self.request, self.settings)
        return read_request(raw, self.settings.max_nesting)

    def outlet(self, streams: bool) -> Outlet:
        return self.stream(200, EVENT_STREAM) if streams else WholeBody(self.json)

    def stream(self, status: int, own_headers: dict[str, str]) -> Downstream:
        self.response = web.StreamResponse(status=status)
        return Downstream(
            self.request, self.response, (self.reply_headers, own_headers), self.settings.client_timeout
        )

    def json(self, body: Json | bytes, status: int = 200) -> None:
        self.reply_headers["Content-Type"] = "application/json"
        data = body if isinstance(body, bytes) else dumps(body)
        self.response = web.Response(body=data, status=status, headers=self.reply_headers)
