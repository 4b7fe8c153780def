"""The I/O of one generation: its calls, the probes behind a cut, its peeks, and counting its tokens."""

import time
from collections.abc import Callable, Coroutine, Mapping, Sequence

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.dialects.hindrances import GUESSING_GATEWAY_HEADER
from proxy.dialects.raw_generation import can_be_raw
from proxy.dialects.wire import Wire
from proxy.reasoning.continuing.continuation import Options, pause_before_second_call
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.open_thought import OpenThought
from proxy.reasoning.continuing.probing import Subject
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.peek import Peek
from proxy.upstream.http.pump import Outlet
from proxy.upstream.learning.probes import silent_context
from proxy.upstream.peeks import Peeker
from proxy.upstream.raw_call import chat_drops_format, rendered_prompt
from proxy.upstream.routing import Upstream
from proxy.upstream.sender import Caller, Sender


class BackendLink(Sender):
    def __init__(
        self, upstream: Upstream, caller: Caller, plan: Plan, outlet: Outlet, raw: bytes | None = None
    ) -> None:
        super().__init__(upstream, caller, plan.dialect.wire.path, plan, outlet, raw)
        self.peeker = Peeker(upstream.backend, self._headers, plan, caller) if plan.peeks else None
        self._cut_at = 0.0
        self._raw_wire: Wire | None = None  # set once it is known that a second call must go that way

    def send(self, request: Json) -> Coroutine[None, None, None]:
        return self._send_raw(request, self._raw_wire) if self._raw_wire else super().send(request)

    async def read(self, generation: Generation) -> None:
        assert self._reply
        generation.call.reader.may_guess_counts = GUESSING_GATEWAY_HEADER in self._reply.headers
        generation.on_first_token = self._on_first_token
        try:
            await self.read_into(generation)
        finally:
            generation.on_first_token = None  # a cycle would keep the request's body in memory

    async def options(self, generation: Generation) -> Options:
        plan = generation.plan
        if not plan.policy.cuts:
            return Options()
        self._set_pause_after_hang_up(generation)
        if failed_form := generation.call.form:
            self._upstream.forms.distrust(Subject.of(plan), failed_form)
        else:
            self._cut_at = time.perf_counter()
        with self._caller.deadline:
            forms = await self._forms(generation)
            if forms and not await self._can_keep_format(generation):
                return Options()
            context = await silent_context(self._backend, plan.dialect, plan.model, self._headers)
            return Options(forms, context, self._raw_wire)

    async def open_thought(self, generation: Generation) -> OpenThought | None:
        assert self.peeker
        self._set_pause_after_hang_up(generation)
        with self._caller.deadline:
            return await self.peeker.open_thought(
                generation.plan, generation.style, lambda: self._forms(generation)
            )

    async def peek(self, path: str, request: Json) -> Peek | None:
        assert self.peeker
        with self._caller.deadline:
            await self.make_way()
            return await self.peeker.peek(path, request)

    def peek_beside(
        self, path: str, request: Json, on_end: Callable[[Peek | None], None]
    ) -> Callable[[], None]:
        assert self.peeker
        self.peeker.peek_beside(path, request, on_end)
        return self.peeker.drop

    def hang_up(self) -> None:
        super().hang_up()
        if self.peeker:
            self.peeker.drop()

    async def count(self, texts: Sequence[str]) -> Mapping[str, int]:
        plan, caller = self._plan, self._caller
        try:
            with caller.deadline:
                return await self._upstream.counter.count(
                    texts, plan.dialect.tokenize, plan.model, self._headers
                )
        except ApiError:
            return {}  # an estimate is better than a reply with no ending

    async def _send_raw(self, request: Json, wire: Wire) -> None:
        with self._caller.deadline:
            await self.make_way()
            prompt = await rendered_prompt(
                self._backend, self._plan.dialect, request, self._headers, self._caller.charges
            )
        self._wire = wire
        await super().send(request | {"prompt": prompt})

    async def _can_keep_format(self, generation: Generation) -> bool:
        """If only a raw generation would keep it, second calls are sent that way from now on."""
        plan, backend = generation.plan, self._backend
        if not (plan.has_format and plan.dialect.raw_wire) or self._raw_wire:
            return True
        if not await chat_drops_format(backend, plan.model, self._headers):
            return True
        if can_be_raw(plan.body):
            self._raw_wire = plan.dialect.raw_wire
        return self._raw_wire is not None

    def _encode(self, request: Json) -> tuple[str, Json]:
        return self._wire.encode(request)

    async def _forms(self, generation: Generation) -> Sequence[Form]:
        plan = generation.plan
        about = (Subject.of(plan), plan.dialect, generation.style)
        return await self._upstream.forms.forms(*about, self._headers, self._caller.query)

    def _set_pause_after_hang_up(self, generation: Generation) -> None:
        began, tokens = self._caller.record.first_token_at, generation.tally().output_tokens
        seconds_per_token = (time.perf_counter() - began) / tokens if began and tokens else 0.0
        self._pause = pause_before_second_call(generation.plan, seconds_per_token)

    def _on_first_token(self, generation: Generation) -> None:
        caller, plan = self._caller, generation.plan
        caller.record.note_first_token()
        if generation.call.form and self._cut_at:
            caller.record.cut_pauses += (time.perf_counter() - self._cut_at,)
            self._cut_at = 0.0
        if generation.may_need_cut and not generation.call.form and plan.policy.cuts:
            subject = Subject.of(plan)
            self._upstream.forms.start(subject, plan.dialect, generation.style, self._headers, caller.query)
