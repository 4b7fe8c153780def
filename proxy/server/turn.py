"""A turn is one request, whatever carried it: its place among the running, its record and its reply."""

import hmac
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping

from multidict import CIMultiDict

from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.server import headers
from proxy.server.drain import shutting_down
from proxy.server.gateway import Gateway
from proxy.server.outlet import Heartbeat, Outlet
from proxy.store.archive import Archive
from proxy.telemetry.record import Record
from proxy.upstream.backend import Headers
from proxy.upstream.link import Caller
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.pump import Sink
from proxy.upstream.routing import Upstream


class Turn(ABC):
    """Call `admit` before serving it, and `close` once its last byte is written."""

    def __init__(
        self, gateway: Gateway, route: str, method: str, path: str, given: Mapping[str, str], query: str = ""
    ) -> None:
        self.gateway = gateway
        self.settings = gateway.settings
        self.client_headers = given
        self.query = query and f"?{query}"
        self.record = Record(headers.request_id(given), route, method, path)
        self._cors = headers.cors(given, self.settings.cors_origins)
        self.reply_headers = CIMultiDict({headers.REQUEST_ID: self.record.request_id, **self._cors})
        self._is_running = False

    @abstractmethod
    def outlet(self, streams: bool) -> Outlet: ...

    def check_key(self) -> None:
        if keys := self.settings.api_key:
            given = headers.credential(self.client_headers).encode(errors="replace")
            if not any(hmac.compare_digest(given, key.get_secret_value().encode()) for key in keys):
                self.reply_headers["WWW-Authenticate"] = "Bearer"
                raise ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")

    def admit(self) -> None:
        self.check_key()
        drain, most = self.gateway.drain, self.settings.max_requests
        if drain.begun:
            raise shutting_down()
        if drain.in_flight >= most:
            raise ApiError(503, f"thinkgate is at its limit of {most} requests at once.", retry_after="1")
        self._is_running = True
        drain.enter()
        self.gateway.metrics.in_flight.inc()

    def close(self) -> None:
        if self._is_running:
            self.gateway.drain.leave()
            self.gateway.metrics.in_flight.dec()
        self.gateway.reporter.report(self.record)

    def route_to(self, model: str) -> Upstream:
        self.record.model = model
        upstream = self.gateway.router.route(model)
        self.record.upstream = upstream.backend.name
        return upstream

    def archive(self) -> Archive:
        return Archive(
            self.gateway.store, headers.credential(self.client_headers), self.settings.store_max_bytes
        )

    def backend_headers(self, *, same_body: bool = False) -> Headers:
        passed = headers.passed_on(self.client_headers, same_body=same_body)
        passed[headers.REQUEST_ID] = self.record.request_id
        if not same_body:
            passed["Content-Type"] = "application/json"
        if self.settings.api_key:
            for name in headers.CREDENTIALS:
                passed.popall(name, None)
        if self._cors:  # thinkgate has allowed this origin, and Ollama would refuse it
            passed.popall("Origin", None)
        return passed

    def adopt_headers(self, given: Mapping[str, str], *, same_body: bool = False) -> None:
        """Pass on a backend's own headers, such as its rate limits."""
        self.reply_headers.update(headers.passed_on(given, same_body=same_body))
        self.reply_headers.update(self._cors)

    async def pipeline(self, upstream: Upstream) -> Pipeline:
        deadline = self.gateway.drain.deadline
        caller = Caller(self.backend_headers(), self.record, self.query, deadline, self.adopt_headers)
        return await Pipeline.on(upstream, caller)

    async def deliver(
        self,
        generate: Callable[[Sink], Awaitable[Outcome]],
        finish: Callable[[Outcome], bytes | Awaitable[bytes]],
        heartbeat: Callable[[], bytes] | None = None,
    ) -> None:
        """Generate a reply and end it. It streams if it has a `heartbeat`.

        A failure is raised, to become an HTTP status, unless the stream has already begun.
        """
        outlet = self.outlet(streams=heartbeat is not None)
        beating = heartbeat and Heartbeat(outlet, heartbeat, self.settings.heartbeat)
        try:
            self.record.outcome = outcome = await generate(outlet)
            if outcome.ending.error and not outlet.started:
                raise outcome.ending.error
            ending = finish(outcome)
            last = ending if isinstance(ending, bytes) else await ending
        finally:
            if beating:
                beating.stop()
        await outlet.finish(last)
