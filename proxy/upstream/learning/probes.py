"""Sending probes, and remembering which forms of second call they found for each model."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeVar

from proxy.core.codec import Json, dumps_for_backend, object_in
from proxy.core.errors import bad_gateway
from proxy.core.fields import count_at
from proxy.dialects.dialect import Dialect
from proxy.dialects.wire import Wire
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.probing import Findings, Subject, probe
from proxy.reasoning.estimate import prompt_tokens
from proxy.reasoning.reading.reader import CallReader, StreamReader
from proxy.reasoning.think_tags import Style, Tags
from proxy.telemetry.logs import log
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.http.response import NO_OUTLET, BackendResponse
from proxy.upstream.learning.loaded import loaded_model
from proxy.upstream.slots import Post, Slots
from proxy.upstream.traffic import Traffic

T = TypeVar("T")
Call = Callable[[Post], Awaitable[BackendResponse]]  # makes a call that generates

PROBE_HEADER = "X-Thinkgate-Probe"
LONGEST_PAUSE_S = 10

_PROBES_TIMEOUT_S = 120
_RETRY_AFTER_S = 30
_FINDINGS_LAST_S = 3600  # a model can be replaced under the same name, and nothing says so
_MOST_SUBJECTS = 256


class _Prober:
    def __init__(self, backend: Backend, wire: Wire, headers: Headers, query: str, call: Call) -> None:
        self._backend, self._wire, self._headers, self._query = backend, wire, headers.copy(), query
        self._call = call
        self._headers[PROBE_HEADER] = "true"
        self.usages: list[Json] = []  # of each probe that generated

    async def post(self, path: str, body: Json) -> Json:
        if path == self._wire.path:
            path, body = self._wire.encode(body)
        with await self._send(path, body) as reply:
            await self._backend.raise_for_status(reply)
            raw = await reply.read(self._backend.settings.max_event_bytes, _PROBES_TIMEOUT_S)
        answer = object_in(raw) or {}
        if isinstance(answer.get("usage"), dict):
            self.usages.append(answer["usage"])
        return answer

    async def generate(self, body: Json, known: Sequence[Tags], *, until_it_thinks: bool) -> CallReader:
        call = CallReader(known, answering=until_it_thinks, spots_tags=True)
        decoder = self._wire.decoder(self._backend.settings.max_event_bytes)
        stream = StreamReader(call, decoder, until_it_thinks=until_it_thinks)
        path, body = self._wire.encode(body)
        with await self._call(partial(self._send, path + self._query, body)) as reply:
            await self._backend.raise_for_status(reply)
            await reply.pump(stream, NO_OUTLET, _PROBES_TIMEOUT_S)
        stream.close()
        if call.choices:
            guess = {"prompt_tokens": prompt_tokens(body), "completion_tokens": call.estimated_tokens()}
            self.usages.append(call.usage or guess)
        if not (stream.stopped or any(choice.finishes for choice in call.choices.values())):
            raise bad_gateway("A probe's reply stopped with no finish reason.")
        return call

    async def together(self, probes: Sequence[Awaitable[T]]) -> Sequence[T]:
        return await asyncio.gather(*probes)

    def _send(self, path: str, body: Json) -> Awaitable[BackendResponse]:
        return self._backend.send("POST", path, self._headers, dumps_for_backend(body), reuse=False)


class _TakingTurns(_Prober):
    """For a backend on which a probe would interrupt a reply, or another probe."""

    def __init__(
        self, backend: Backend, wire: Wire, headers: Headers, query: str, call: Call, traffic: Traffic
    ) -> None:
        super().__init__(backend, wire, headers, query, call)
        self._traffic = traffic

    async def post(self, path: str, body: Json) -> Json:
        return await self._traffic.between_replies(partial(super().post, path, body))

    async def generate(self, body: Json, known: Sequence[Tags], *, until_it_thinks: bool) -> CallReader:
        return await self._traffic.between_replies(
            partial(super().generate, body, known, until_it_thinks=until_it_thinks)
        )


@dataclass(slots=True)
class _Entry:
    probing: asyncio.Task[Findings]
    let_down_by: set[Form] = field(default_factory=set)  # these passed the probes, and failed a real call
    expires: float = float("inf")


class FormMemory:
    """One upstream's findings. The requests that need the same ones share one round of probes."""

    def __init__(self, backend: Backend, traffic: Traffic, slots: Slots) -> None:
        self._backend, self._traffic, self._slots = backend, traffic, slots
        self._entries: dict[Subject, _Entry] = {}
        self.on_spend: Callable[[str, Json], None] = lambda model, usage: None

    def known(self, subject: Subject) -> Sequence[Form]:
        """The forms that are known to work, with no probing."""
        entry = self._current(subject)
        return entry.probing.result().working if entry and entry.probing.done() else ()

    def start(
        self, subject: Subject, dialect: Dialect, style: Style, headers: Headers, query: str = ""
    ) -> asyncio.Task[Findings]:
        """Probe in the background, unless that is done or under way."""
        if entry := self._current(subject):
            return entry.probing
        stale = self._entries.pop(subject, None)
        if len(self._entries) >= _MOST_SUBJECTS:
            self._entries.pop(next(iter(self._entries))).probing.cancel()
        dialect = replace(dialect, wire=dialect.wire.for_probes or dialect.wire)
        call = partial(self._slots.call, self._backend, dialect, subject.model, headers)
        prober = _Prober(self._backend, dialect.wire, headers, query, call)
        if dialect.new_request_interrupts:
            prober = _TakingTurns(self._backend, dialect.wire, headers, query, call, self._traffic)
        probing = asyncio.create_task(self._probe(prober, subject, dialect, style))
        self._entries[subject] = _Entry(probing, stale.let_down_by if stale and not stale.expires else set())
        return probing

    async def forms(
        self, subject: Subject, dialect: Dialect, style: Style, headers: Headers, query: str = ""
    ) -> Sequence[Form]:
        """The forms to try now. It waits a while for the probes, and then goes on without them."""
        probing = self.start(subject, dialect, style, headers, query)
        let_down_by = self._entries[subject].let_down_by
        # Probes that take turns are themselves waiting for this reply to end.
        if not (probing.done() or dialect.new_request_interrupts):
            await asyncio.wait([probing], timeout=LONGEST_PAUSE_S)
        findings = probing.result() if probing.done() and not probing.cancelled() else Findings()
        return sorted(findings.forms(subject, dialect, style), key=lambda form: form in let_down_by)

    def distrust(self, subject: Subject, form: Form) -> None:
        """A real call failed in this form. Probe again, and from then on try it last."""
        if (entry := self._entries.get(subject)) and form not in entry.let_down_by:
            entry.let_down_by.add(form)
            if entry.probing.done():
                entry.expires = 0

    def inherit(self, earlier: Self) -> None:
        """Probes that are still running use the earlier connections, which are about to close."""
        self._entries = {
            subject: entry for subject, entry in earlier._entries.items() if entry.probing.done()
        }

    def forget(self) -> None:
        for entry in self._entries.values():
            entry.probing.cancel()
        self._entries.clear()

    def _current(self, subject: Subject) -> _Entry | None:
        entry = self._entries.get(subject)
        return entry if entry and time.monotonic() < entry.expires else None

    async def _probe(self, prober: _Prober, subject: Subject, dialect: Dialect, style: Style) -> Findings:
        findings = Findings()
        if dialect.new_request_interrupts:
            await self._traffic.until_idle()  # a long reply must not use up the probes' time
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PROBES_TIMEOUT_S):
                findings = await probe(prober, subject, dialect, style)
        for usage in prober.usages:
            self.on_spend(subject.model, usage)
        is_sure = findings.complete or bool(findings.working)
        self._entries[subject].expires = time.monotonic() + (_FINDINGS_LAST_S if is_sure else _RETRY_AFTER_S)
        where = {"upstream": self._backend.name, "model": subject.model[:200]}
        if findings.working:
            log.info("cuts will keep the thought", **where, form=str(findings.working[0]))
        elif is_sure:
            faults = {str(form): fault for form, fault in findings.faults.items()}
            effect = "the `continuation` setting cuts anyway" if subject.only else "replies will not be cut"
            log.warning(f"no form of second call works, so {effect}", **where, faults=faults)
        return findings


async def silent_context(backend: Backend, dialect: Dialect, model: str, headers: Headers) -> int | None:
    """The loaded model's context size, on a backend that would shorten a longer prompt and not say so."""
    return count_at(await loaded_model(backend, dialect, model, headers) or {}, "context_length") or None
