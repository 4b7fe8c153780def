"""The one way through: a chat request goes to a backend, and its reply comes back through a writer."""

import time
from typing import Protocol

from proxy.core.codec import Json
from proxy.core.events import Outcome, Writer
from proxy.dialects.dialect import CHAT_PATH, Dialect
from proxy.reasoning.continuing.continuation import suits
from proxy.reasoning.continuing.probing import Subject
from proxy.reasoning.drive import drive
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.plan import Plan, make_plan, native_plan
from proxy.reasoning.spend import spend_of
from proxy.upstream.http.pump import Outlet
from proxy.upstream.http.response import NO_OUTLET
from proxy.upstream.link import BackendLink
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller, Sender
from proxy.upstream.thinking_clock import ThinkingClock


class Places(Protocol):
    """Where a request's generations are counted while they run. Only a batch has several at once."""

    def try_start(self, generation: Generation) -> bool: ...

    async def until_one_ends(self) -> None: ...

    def end(self, generation: Generation) -> None: ...


class Pipeline:
    """Runs one client's chat requests on one upstream."""

    def __init__(
        self,
        upstream: Upstream,
        dialect: Dialect,
        caller: Caller,
        policy: BudgetPolicy,
        translated: bool = False,
    ) -> None:
        self.translated = translated
        self.places: Places | None = None
        self.upstream, self.dialect, self.caller, self.policy = upstream, dialect, caller, policy

    @classmethod
    async def on(
        cls,
        upstream: Upstream,
        caller: Caller,
        policy: BudgetPolicy | None = None,
        *,
        translated: bool = False,
    ) -> "Pipeline":
        """With no `policy`, the upstream's applies. A `translated` request came in another protocol."""
        if not (dialect := upstream.detector.trusted):
            with caller.deadline:
                dialect = await upstream.detector.dialect(caller.headers)
        return cls(upstream, upstream.adjusted(dialect), caller, policy or upstream.policy, translated)

    def plan(self, request: Json) -> Plan:
        plan = make_plan(
            request,
            self.dialect,
            self.policy,
            self.upstream.refusals.of(CHAT_PATH, request["model"]),
            self.translated,
        )
        if plan.policy.cut_by == "thinkgate" and plan.cut_after is not None and plan.policy.cuts:
            forms = self.upstream.forms.known(Subject.of(plan))
            if any(suits(form, plan) for form in forms):
                return plan.without(set(plan.budget_fields))
        return plan

    async def run(
        self, request: Json, writer: Writer, outlet: Outlet = NO_OUTLET, raw: bytes | None = None
    ) -> Outcome:
        """Generate one reply. `raw` is the request's own bytes. A backend's failure is in the outcome."""
        upstream, caller, plan = self.upstream, self.caller, self.plan(request)
        most = upstream.backend.settings.max_event_bytes
        clock = time.monotonic
        if plan.time_limit or (plan.observed and plan.observed.time_limit):
            outlet = timed = ThinkingClock(outlet)
            clock = timed.now
        generation = Generation(plan, writer, most, upstream.counter.count_chunk, caller.charges, clock)
        places, outcome = self.places, None
        while places and not places.try_start(generation):
            await places.until_one_ends()
        try:
            with upstream.traffic:
                outcome = await drive(generation, BackendLink(upstream, caller, plan, outlet, raw))
        finally:
            if places:
                places.end(generation)
            if spend := spend_of(generation, outcome):
                caller.record.spends.append(spend)
        if outcome.upstream_id or not outcome.ending.error:
            self.learn(CHAT_PATH, plan, generation.plan)
        return outcome

    def native_plan(self, path: str, request: Json) -> Plan:
        """Plan a request that is relayed in the client's own protocol."""
        refused = self.upstream.refusals.of(path, request["model"])
        return native_plan(request, self.dialect, self.policy, refused)

    def sender(self, path: str, plan: Plan, outlet: Outlet) -> Sender:
        return Sender(self.upstream, self.caller, path, plan, outlet)

    def learn(self, path: str, first: Plan, accepted: Plan) -> None:
        self.upstream.refusals.learn(path, first, accepted)
