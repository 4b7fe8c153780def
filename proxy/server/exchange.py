"""One client request, with what its handler needs."""

from collections.abc import Mapping

from aiohttp import web
from multidict import CIMultiDict

from proxy.core.codec import Json, dumps, read_request
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.server import headers
from proxy.server.body import decode, read_encoded
from proxy.server.gateway import Gateway
from proxy.store.archive import Archive
from proxy.telemetry.record import Record
from proxy.upstream.backend import Headers
from proxy.upstream.link import Caller
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.routing import Upstream


class Exchange:
    __slots__ = ("_cors", "gateway", "record", "reply_headers", "request", "settings")

    def __init__(self, request: web.Request, gateway: Gateway, route: str) -> None:
        self.request = request
        self.gateway = gateway
        self.settings = gateway.settings
        self.record = Record(
            headers.request_id(request.headers), route, request.method, request.rel_url.raw_path
        )
        self._cors = headers.cors(request.headers, self.settings.cors_origins)
        self.reply_headers = CIMultiDict({headers.REQUEST_ID: self.record.request_id, **self._cors})

    @property
    def is_preflight(self) -> bool:
        return self.request.method == "OPTIONS" and "Access-Control-Allow-Methods" in self._cors

    async def read_json(self) -> tuple[Json, bytes]:
        raw = await decode(await read_encoded(self.request, self.settings), self.request, self.settings)
        return read_request(raw, self.settings.max_nesting)

    def route_to(self, model: str) -> Upstream:
        self.record.model = model
        upstream = self.gateway.router.route(model)
        self.record.upstream = upstream.backend.name
        return upstream

    def archive(self) -> Archive:
        return Archive(
            self.gateway.store, headers.credential(self.request.headers), self.settings.store_max_bytes
        )

    def backend_headers(self, *, same_body: bool = False) -> Headers:
        passed = headers.passed_on(self.request.headers, same_body=same_body)
        passed[headers.REQUEST_ID] = self.record.request_id
        if not same_body:
            passed["Content-Type"] = "application/json"
        if self.settings.api_key:
            for name in headers.CREDENTIALS:
                passed.popall(name, None)
        if self._cors:  # thinkgate has allowed this origin, and Ollama would refuse it
            passed.popall("Origin", None)
        return passed

    @property
    def query(self) -> str:
        query = self.request.rel_url.raw_query_string
        return query and f"?{query}"

    def adopt_headers(self, given: Mapping[str, str], *, same_body: bool = False) -> None:
        """Pass on a backend's own headers, such as its rate limits."""
        self.reply_headers.update(headers.passed_on(given, same_body=same_body))
        self.reply_headers.update(self._cors)

    async def pipeline(self, upstream: Upstream) -> Pipeline:
        deadline = self.gateway.drain.deadline
        caller = Caller(self.backend_headers(), self.record, self.query, deadline, self.adopt_headers)
        return await Pipeline.on(upstream, caller)

    def conclude(self, outcome: Outcome, *, started: bool = False) -> Outcome:
        """Record an outcome. A failure becomes an HTTP error, unless the reply has `started`."""
        self.record.outcome = outcome
        if outcome.ending.error and not started:
            raise outcome.ending.error
        return outcome

    def json(self, body: Json | bytes, status: int = 200) -> web.Response:
        self.reply_headers["Content-Type"] = "application/json"
        data = body if isinstance(body, bytes) else dumps(body)
        return web.Response(body=data, status=status, headers=self.reply_headers)

    def error(self, error: ApiError) -> web.Response:
        self.record.error = error
        if error.retry_after:
            self.reply_headers["Retry-After"] = error.retry_after
        return self.json(error.envelope(), error.status)
