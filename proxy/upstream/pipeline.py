"""The one way through: a chat request goes to a backend, and its reply comes back through a writer."""

from proxy.core.codec import Json
from proxy.core.events import Outcome, Writer
from proxy.dialects.dialect import Dialect
from proxy.reasoning.drive import drive
from proxy.reasoning.generation import Generation
from proxy.reasoning.plan import make_plan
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

    async def run(
        self, request: Json, writer: Writer, sink: Sink = NO_SINK, raw: bytes | None = None
    ) -> Outcome:
        """Generate one reply. `raw` is the request's own bytes. A backend's failure is in the outcome."""
        upstream, backend = self._upstream, self._upstream.backend
        plan = make_plan(request, self.dialect, backend.options, backend.refused_fields(request["model"]))
        generation = Generation(plan, writer, backend.settings.max_event_bytes, upstream.counter.count_chunk)
        outcome = await drive(generation, BackendLink(upstream, self._caller, plan, sink, raw))
        if (blamed := generation.plan.refused - plan.refused) and not outcome.ending.error:
            backend.remember_refusal(plan.model, generation.plan.refused)
            log.warning("the backend refuses these fields", upstream=backend.name, fields=sorted(blamed))
        return outcome
