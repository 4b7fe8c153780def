"""The I/O of one generation: its calls, the probes behind a cut, and counting its tokens."""

import time
from collections.abc import Mapping, Sequence

from proxy.core.errors import ApiError
from proxy.dialects.dialect import CHAT_PATH
from proxy.dialects.hindrances import GUESSING_GATEWAY_HEADER
from proxy.reasoning.continuing.continuation import Options, pause_before_second_call
from proxy.reasoning.continuing.probing import Subject
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.plan import Plan
from proxy.upstream.http.pump import Outlet
from proxy.upstream.learning.probes import silent_context
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller, Sender


class BackendLink(Sender):
    def __init__(
        self, upstream: Upstream, caller: Caller, plan: Plan, outlet: Outlet, raw: bytes | None = None
    ) -> None:
        super().__init__(upstream.backend, caller, CHAT_PATH, plan, outlet, raw)
        self._upstream = upstream

    async def read(self, generation: Generation) -> None:
        assert self._reply
        generation.call.reader.may_guess_counts = GUESSING_GATEWAY_HEADER in self._reply.headers
        generation.on_first_token = self._on_first_token
        try:
            await self.read_into(generation)
        finally:
            generation.on_first_token = None  # a cycle would keep the request's body in memory

    async def options(self, generation: Generation) -> Options:
        memory, caller, plan = self._upstream.forms, self._caller, generation.plan
        if not plan.policy.cuts:
            return Options()
        self._pause = pause_before_second_call(plan, self._seconds_per_token(generation))
        subject = Subject.of(plan)
        if failed_form := generation.call.form:
            memory.distrust(subject, failed_form)
        with caller.deadline:
            forms = await memory.forms(subject, plan.dialect, generation.style, caller.headers, caller.query)
            return Options(
                forms, await silent_context(self._backend, plan.dialect, plan.model, caller.headers)
            )

    async def count(self, texts: Sequence[str]) -> Mapping[str, int]:
        plan, caller = self._plan, self._caller
        try:
            with caller.deadline:
                return await self._upstream.counter.count(
                    texts, plan.dialect.tokenize, plan.model, caller.headers
                )
        except ApiError:
            return {}  # an estimate is better than a reply with no ending

    def _seconds_per_token(self, generation: Generation) -> float:
        began, tokens = self._caller.record.first_token_at, generation.call.reader.estimated_tokens()
        return (time.perf_counter() - began) / tokens if began and tokens else 0.0

    def _on_first_token(self, generation: Generation) -> None:
        caller, plan = self._caller, generation.plan
        caller.record.note_first_token()
        if generation.may_need_cut and not generation.call.form and plan.policy.cuts:
            subject = Subject.of(plan)
            self._upstream.forms.start(subject, plan.dialect, generation.style, caller.headers, caller.query)
