"""A turn is one request, whatever carried it: its place among the running, its record and its reply."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from multidict import CIMultiDict

from proxy.config.policies import ClientKey
from proxy.core.errors import ApiError, bad_request, own_fault
from proxy.core.events import Outcome
from proxy.core.values import ValueCounter, has_wide_text, memory_cost, peak_cost
from proxy.reasoning.reading.ending import failed
from proxy.server import headers
from proxy.server.gateway import Gateway
from proxy.server.outlet import ClientLeft, ClientOutlet, Heartbeat
from proxy.server.runtime.drain import shutting_down
from proxy.server.sharing.places import Claim
from proxy.server.snapshot import Target
from proxy.store.archive import Archive
from proxy.store.owner import Owner
from proxy.telemetry.logs import log
from proxy.telemetry.record import CLIENT_LEFT, Record
from proxy.upstream.backend import CREDENTIALS, Headers
from proxy.upstream.http.pump import Outlet
from proxy.upstream.pipeline import Pipeline
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller

_LONGEST_MODEL_NAME = 4096
_BYTES_OF_A_TURN = 64 * 1024  # its tasks, its connection to the backend and their buffers
_COUNTING_ROUTES = ("count_tokens", "input_tokens")


class Turn(ABC):
    """Call `admit` before serving it, and `close` once its last byte is written."""

    def __init__(
        self, gateway: Gateway, route: str, method: str, path: str, given: Mapping[str, str], query: str = ""
    ) -> None:
        self.gateway = gateway
        self.snapshot = gateway.snapshot
        self.settings = self.snapshot.settings
        self.key: ClientKey | None = None
        self.client_headers = given
        self.query = query and f"?{query}"
        self.record = Record(headers.request_id(given), route, method, path)
        self._cors = headers.cors(given, self.settings.cors_origins)
        self.reply_headers = CIMultiDict({headers.REQUEST_ID: self.record.request_id, **self._cors})
        self.charges = gateway.new_charges()
        self.deadline = gateway.drain.deadline  # Every wait on a backend happens inside this.
        self.claim: Claim | None = None
        self._owner: Owner | None = None
        self._is_running = False

    @abstractmethod
    def outlet(self, streams: bool) -> ClientOutlet: ...

    @property
    def is_restricted(self) -> bool:
        """Whether the client's key may use only some models."""
        return self.key is not None and self.key.is_restricted

    def check_key(self) -> None:
        if self.snapshot.has_keys:
            self.key = self.snapshot.keys.find(headers.credentials(self.client_headers))
            if self.key is None:
                raise self.wrong_key()
            self.record.key = self.key.name

    def wrong_key(self) -> ApiError:
        self.reply_headers["WWW-Authenticate"] = "Bearer"
        return ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")

    def admit(self) -> None:
        if tracer := self.gateway.tracer:
            self.record.span = tracer.begin(self.record, self.client_headers)
        self.check_key()
        drain, most = self.gateway.drain, self.settings.max_requests
        if drain.begun:
            raise shutting_down()
        if drain.in_flight >= most:
            raise ApiError(503, f"thinkgate is at its limit of {most} requests at once.", retry_after="1")
        if not self.snapshot.headroom.admits(_BYTES_OF_A_TURN):
            self.charges.evict_for(_BYTES_OF_A_TURN)
        self._is_running = True
        drain.enter()
        self.snapshot.enter()
        if gauge := self.gateway.metrics.shared_in_flight:
            gauge.inc()

    def close(self) -> None:
        record = self.record
        if not record.http_status and self.gateway.drain.is_over:
            record.end_with(shutting_down())
        record.note_sent(CLIENT_LEFT)
        if error := record.failure:
            error.bare()
        for outcome in record.batch or ():
            if error := outcome.ending.error:
                error.bare()
        self.charges.release()
        self.leave_place()
        if self._is_running:
            self.gateway.drain.leave()
            self.snapshot.leave()
            if gauge := self.gateway.metrics.shared_in_flight:
                gauge.dec()
        self.gateway.reporter.report(record)

    def route_to(self, model: str) -> Target:
        """`model` is the name that the client sent."""
        if len(model) > _LONGEST_MODEL_NAME:
            raise bad_request(f"`model` is longer than {_LONGEST_MODEL_NAME} characters.", "model")
        self.record.model = model
        target = self.snapshot.target(self.key, model)
        self.record.model, self.record.alias = target.model, target.shown_model
        self.record.upstream = target.upstream.backend.name
        return self._under_ceilings(self.with_budget_header(target))

    def _under_ceilings(self, target: Target) -> Target:
        """A busy upstream and a spent quota each lower the budget."""
        policy, gateway, key, backend = target.policy, self.gateway, self.key, target.upstream.backend
        if (busy := backend.options.busy) and gateway.register.is_busy(backend, busy.above):
            policy = policy.lowered_to(str(busy.budget), "busy")
        quota = key and key.options and key.options.reasoning_quota
        if quota and gateway.quotas.spent(self.record.key or "", quota) >= quota.tokens:
            policy = policy.lowered_to(str(quota.then), "quota")
        return target if policy is target.policy else replace(target, policy=policy)

    def take_place(self, upstream: Upstream) -> None:
        """Count as a running generation from now on. Raises a 429 for a key that is at its limit."""
        if not self.claim:
            self.record.asks_to_generate = True
            self.claim = Claim(self.gateway.register, self.record, self.key, upstream.backend)

    def note_relaying(self) -> None:
        """A relayed reply has begun. thinkgate cannot tell its reasoning from its answer."""
        if self.claim:
            self.claim.phase = "answering"

    def leave_place(self) -> None:
        """Call this before the last byte is sent, so that the client's next request finds the place free."""
        if self.claim:
            self.claim.release()

    def with_budget_header(self, target: Target) -> Target:
        if (asked := self.client_headers.get(headers.BUDGET)) is not None:
            return replace(target, policy=target.policy.choosing(asked, headers.BUDGET))
        return target

    def archive(self) -> Archive:
        self._owner = owner = self._owner or self._find_owner()
        return Archive(self.gateway.store, owner, self.settings, self.charge_stored, self.snapshot.headroom)

    def _find_owner(self) -> Owner:
        if not (key := self.key):
            return Owner.of_secret(next(iter(headers.credentials(self.client_headers)), ""))
        return (
            Owner.named(key.name or "", key.options.secrets) if key.options else Owner.of_secret(key.secret)
        )

    def own_fault(self) -> ApiError:
        """Call this while handling an exception that is a bug in thinkgate."""
        log.exception("unexpected error", request_id=self.record.request_id)
        self.record.end_with(error := own_fault())
        return error

    def backend_headers(self, *, same_body: bool = False) -> Headers:
        passed = headers.passed_on(self.client_headers, same_body=same_body)
        passed[headers.REQUEST_ID] = self.record.request_id
        if not same_body:
            passed["Content-Type"] = "application/json"
        if self.snapshot.has_keys:
            for name in CREDENTIALS:
                passed.popall(name, None)
        if self._cors:  # thinkgate has allowed this origin, and Ollama would refuse it
            passed.popall("Origin", None)
        return passed

    def headers_for(self, upstream: Upstream, *, same_body: bool = False) -> Headers:
        """The headers of every call of this turn. A router that hashes on one sends them to one replica."""
        passed = self.backend_headers(same_body=same_body)
        if (name := upstream.backend.options.affinity_header) and not passed.get(name):
            passed[name] = self.client_headers.get(name) or headers.new_uuid()
        return passed

    def adopt_headers(self, given: Mapping[str, str], *, same_body: bool = False) -> None:
        """Pass on a backend's own headers, such as its rate limits."""
        self.reply_headers.update(headers.passed_on(given, same_body=same_body))
        if self._cors:
            self.reply_headers.update(self._cors)

    async def pipeline(self, target: Target, *, translated: bool = False, generates: bool = True) -> Pipeline:
        """A turn that `generates` takes its place here."""
        if generates and self.record.route not in _COUNTING_ROUTES:
            self.take_place(target.upstream)
        caller = Caller(
            self.headers_for(target.upstream),
            self.record,
            self.query,
            self.deadline,
            self.adopt_headers,
            self.charges,
        )
        pipeline = await Pipeline.on(target.upstream, caller, target.policy, translated=translated)
        pipeline.places = self.claim
        self.charges.before_translating()  # other turns may have taken the room during that wait
        return pipeline

    async def deliver(
        self,
        generate: Callable[[Outlet], Awaitable[Outcome]],
        finish: Callable[[Outcome], bytes | Awaitable[bytes]],
        heartbeat: Callable[[], bytes] | None = None,
    ) -> None:
        """Generate a reply and end it. It streams if it has a `heartbeat`.

        A failure is raised, to become an HTTP status, unless the stream has already begun.
        """
        outlet = self.outlet(streams=heartbeat is not None)
        beating = heartbeat and Heartbeat(outlet, heartbeat, self.settings.heartbeat)
        try:
            self.record.outcome = outcome = await self._outcome_of(generate, outlet)
            if outcome.ending.error and not outlet.started:
                raise outcome.ending.error
            ending = finish(outcome)
            last = ending if isinstance(ending, bytes) else await ending
        finally:
            self.leave_place()
            if beating:
                beating.stop()
        self.charges.ending_is_made()
        await outlet.finish(last)

    async def _outcome_of(
        self, generate: Callable[[Outlet], Awaitable[Outcome]], outlet: ClientOutlet
    ) -> Outcome:
        """Whatever goes wrong once a stream has begun, the stream gets an ending."""
        try:
            return await generate(outlet)
        except Exception as error:
            if isinstance(error, ClientLeft) or not outlet.started:
                raise
            cause = error.bare() if isinstance(error, ApiError) else self.own_fault()
            return Outcome(failed(cause), self.record.upstream_id)

    def charge_stored(self, raw: bytes) -> None:
        """Count JSON text from an earlier turn, before it is parsed."""
        counter = ValueCounter()
        counter.feed(raw)
        is_wide = has_wide_text(raw)
        self.charges.request(memory_cost(raw, counter.values, is_wide))
        self.charges.expect(peak_cost(len(raw), counter.values, is_wide))
