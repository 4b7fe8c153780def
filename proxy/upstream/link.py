"""The I/O of one reply: calls to a backend, whose output goes to a client."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from proxy.core.codec import Json, dumps_for_backend
from proxy.dialects.dialect import CHAT_PATH
from proxy.reasoning.continuation import Options
from proxy.reasoning.generation import Generation
from proxy.reasoning.plan import Plan
from proxy.reasoning.probing import Subject
from proxy.telemetry.record import Record
from proxy.upstream.backend import Headers
from proxy.upstream.connection import Reply
from proxy.upstream.probes import silent_context
from proxy.upstream.pump import Sink
from proxy.upstream.routing import Upstream


@dataclass(slots=True)
class Caller:
    """The client on whose behalf a backend is called."""

    headers: Headers
    record: Record
    query: str = ""  # with its question mark
    # Every wait happens inside this, so that it can be ended with an ApiError.
    deadline: contextlib.AbstractContextManager[None] = field(default_factory=contextlib.nullcontext)
    adopt_headers: Callable[[Mapping[str, str]], None] = lambda _: None


class BackendLink:
    """`raw` is the client's own bytes, which are sent in place of a request that needed no change."""

    def __init__(
        self, upstream: Upstream, caller: Caller, plan: Plan, sink: Sink, raw: bytes | None = None
    ) -> None:
        self._upstream, self._caller, self._plan, self._sink, self._raw = upstream, caller, plan, sink, raw
        self._settings = upstream.backend.settings
        self._reply: Reply | None = None
        self._streams = False

    async def send(self, request: Json) -> None:
        dialect, caller = self._plan.dialect, self._caller
        if self._reply:
            self.hang_up()
            await asyncio.sleep(dialect.pause_before_continuing)
        self._streams = bool(request.get("stream"))
        data = self._raw if self._raw and request == self._plan.request else dumps_for_backend(request)
        reuse = not (self._streams and dialect.closes_after_stream)
        with caller.deadline:
            self._reply = reply = await self._upstream.backend.send(
                "POST", CHAT_PATH + caller.query, caller.headers, data, reuse=reuse
            )
            await self._upstream.backend.raise_for_status(reply)
        caller.adopt_headers(reply.headers)

    async def read(self, generation: Generation) -> None:
        reply, settings, record = self._reply, self._settings, self._caller.record
        assert reply
        try:
            with self._caller.deadline:
                if not reply.is_event_stream(self._streams):
                    whole = await reply.read(settings.max_body_bytes, settings.idle_timeout)
                    return self.write(generation.feed_whole(whole))
                generation.on_first_token = lambda: self._on_first_token(generation)
                await reply.pump(generation, self._sink, settings.idle_timeout)
            if not generation.stopped:
                self.write(generation.feed_end())
            elif generation.call.saw_done:
                await reply.let_end()
        finally:
            record.upstream_id = record.upstream_id or generation.upstream_id

    async def options(self, generation: Generation) -> Options:
        upstream, caller, plan = self._upstream, self._caller, generation.plan
        if not plan.policy.cuts:
            return Options()
        subject = Subject.of(plan)
        if failed_form := generation.call.form:
            upstream.forms.distrust(subject, failed_form)
        with caller.deadline:
            forms = await upstream.forms.forms(
                subject, plan.dialect, generation.style, caller.headers, caller.query
            )
            return Options(
                forms, await silent_context(upstream.backend, plan.dialect, plan.model, caller.headers)
            )

    def hang_up(self) -> None:
        if self._reply:
            self._reply.close()

    def write(self, data: bytes) -> None:
        if data:
            self._sink.write(data)

    async def count(self, texts: Sequence[str]) -> Mapping[str, int]:
        plan = self._plan
        return await self._upstream.counter.count(
            texts, plan.dialect.tokenize, plan.model, self._caller.headers
        )

    def _on_first_token(self, generation: Generation) -> None:
        caller, plan = self._caller, generation.plan
        caller.record.note_first_token()
        if generation.may_need_cut and not generation.call.form and plan.policy.cuts:
            self._upstream.forms.start(
                Subject.of(plan), plan.dialect, generation.style, caller.headers, caller.query
            )
