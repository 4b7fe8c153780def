"""The one way through: a chat request goes to a backend, and its reply comes back through a writer."""

from proxy.core.codec import Json
from proxy.core.events import Outcome, Writer
from proxy.dialects.dialect import Dialect
from proxy.reasoning.continuation import suits
from proxy.reasoning.drive import drive
from proxy.reasoning.generation import Generation
from proxy.reasoning.plan import Plan, make_plan
from proxy.reasoning.probing import Subject
from proxy.telemetry.logs import log
from proxy.upstream.connection import NO_SINK
from proxy.upstream.link import BackendLink, Caller
from proxy.upstream.pump import Sink
from proxy.upstream.routing import Upstream


class Pipeline:
    """Runs one client's chat requests on one upstream."""

    def __init__(self, upstream: Upstream, dialect: Dialect, caller: Caller) -> None:
        self._upstream = upstream
        self._caller = caller
        self.dialect = dialect

    @classmethod
    async def on(cls, upstream: Upstream, caller: Caller) -> "Pipeline":
        return cls(upstream, await upstream.detector.dialect(caller.headers), caller)

    def plan(self, request: Json) -> Plan:
        backend = self._upstream.backend
        plan = make_plan(request, self.dialect, backend.options, backend.refused_fields(request["model"]))
        if plan.policy.cut_by == "thinkgate" and plan.cut_after is not None and plan.policy.cuts:
            forms = self._upstream.forms.known(Subject.of(plan))
            if any(suits(form, plan) for form in forms):
                return plan.without(set(self.dialect.budget_fields))
        return plan

    async def run(
        self, request: Json, writer: Writer, sink: Sink = NO_SINK, raw: bytes | None = None
    ) -> Outcome:
        """Generate one reply. `raw` is the request's own bytes. A backend's failure is in the outcome."""
        upstream, backend = self._upstream, self._upstream.backend
        plan = self.plan(request)
        generation = Generation(plan, writer, backend.settings.max_event_bytes, upstream.counter.count_chunk)
        outcome = await drive(generation, BackendLink(upstream, self._caller, plan, sink, raw))
        if (blamed := generation.plan.refused - plan.refused) and not outcome.ending.error:
            backend.remember_refusal(plan.model, backend.refused_fields(plan.model) | blamed)
            log.warning("the backend refuses these fields", upstream=backend.name, fields=sorted(blamed))
        return outcome
