"""The requests that `thinkgate check` sends, to a backend or to thinkgate in front of it."""

from dataclasses import dataclass, field, replace

from proxy.check.verdicts import CAP, CutVerdict, Sample, Verdict, cut_verdict, ending_verdict
from proxy.config.settings import Settings
from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import ApiError
from proxy.core.fields import count_at, get
from proxy.core.sse import SseParser
from proxy.dialects.dialect import CHAT_PATH, Dialect
from proxy.dialects.errors import from_reply
from proxy.protocols.responses.native import NativeReply
from proxy.reasoning.continuing.probing import Subject
from proxy.reasoning.counting.usage import REASONING_TOKENS
from proxy.reasoning.estimate import chunk_tokens
from proxy.reasoning.planning.plan import make_plan
from proxy.reasoning.planning.spelling import respell
from proxy.reasoning.reading.reader import CallReader
from proxy.reasoning.think_tags import Style
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.routing import Upstream

QUESTION = "What is 17 + 25?"
WIDE_QUESTION = "Say hello in Chinese with emoji."

_ROOM = 300


@dataclass(frozen=True)
class Sampler:
    target: Backend
    upstream: Upstream  # the backend itself, which counts tokens for either target
    dialect: Dialect
    model: str
    settings: Settings
    styles: list[Style] = field(default_factory=list)  # of the replies that reasoned

    async def sample(self, question: str, budget: int | None = None) -> Sample:
        call, stream = await self._chat(question, _ROOM, budget)
        # The line with which a backend ends its own cut does not count against the budget.
        line = self.upstream.backend.options.closing_line.strip()
        pieces = [piece for choice in call.choices.values() for piece in choice.reasoning]
        whole = "".join(pieces)
        text = whole.rstrip().removesuffix(line).rstrip() if line and whole.rstrip().endswith(line) else whole
        report: Json = next(filter(None, (event.get("thinkgate") for event in stream)), {})
        seen = Sample(
            counted=0,
            exact=True,
            reported=count_at(call.usage or {}, REASONING_TOKENS),
            leaks=call.has_tag_in_answer,
            cut_by=get(report, "cut.by"),
            has_report=bool(report),
            is_report_a_guess=get(report, "reasoning_tokens_source") == "estimate",
        )
        if not text.strip():
            return seen
        self.styles.append(call.style)
        counted = await self.upstream.counter.count([text], self.dialect.tokenize, self.model, json_headers())
        estimate = round(sum(map(chunk_tokens, pieces)) * len(text) / len(whole))
        return replace(seen, counted=counted.get(text) or estimate, exact=text in counted)

    async def cut(self, limited: Sample) -> CutVerdict:
        """Probe every form, and judge the one that the settings would use."""
        if not self.styles:
            return CutVerdict(Verdict(None, "the model did not reason"), None)
        policy, memory = self.upstream.policy, self.upstream.forms
        subject = Subject.of(make_plan({"model": self.model, "messages": []}, self.dialect, policy, set()))
        about = (self.dialect, self.styles[0], json_headers())
        found = await memory.start(replace(subject, only=None), *about)
        await memory.start(subject, *about)
        return cut_verdict(limited, await memory.forms(subject, *about) if policy.cuts else (), found)

    async def ending(self) -> Verdict:
        """Ask through Responses, where servers get it wrong, or through chat if there is no such route."""
        request = {"model": self.model, "input": QUESTION, "stream": True, "store": False}
        try:
            raw = await self._post("/v1/responses", request | {"max_output_tokens": CAP})
        except ApiError as error:
            if error.status not in (404, 405, 501):
                raise
            call, _ = await self._chat(QUESTION, CAP, None)
            reasons = sorted(reason for choice in call.choices.values() for reason in choice.finishes)
            used = count_at(call.usage or {}, "completion_tokens")
            return ending_verdict(
                f"finish_reason {'/'.join(reasons) or 'missing'}", "length" in reasons, used
            )
        reply = NativeReply(self.settings.max_event_bytes)
        reply.feed(raw + b"\n\n")
        outcome = reply.outcome(None)
        status, used = outcome.ending.status, count_at(outcome.usage or {}, "completion_tokens")
        return ending_verdict(
            f"response.{status}", status == "incomplete", None if status == "failed" else used
        )

    async def _chat(self, question: str, cap: int, budget: int | None) -> tuple[CallReader, list[Json]]:
        request = {
            "model": self.model,
            "messages": [{"role": "user", "content": question}],
            "stream": True,
            "stream_options": {"include_usage": True},
            self.dialect.only_cap_field or "max_tokens": cap,
        }
        if self.dialect.takes_temperature:
            request["temperature"] = 0
        if self.target is self.upstream.backend:
            request, _ = respell(request, self.dialect, budget)
        elif budget is not None:
            request["nvext"] = {"max_thinking_tokens": budget}
        policy = self.upstream.backend.options
        call = CallReader(policy.known_tags, starts_inside=policy.think_opens_in_prompt, spots_tags=True)
        stream, events = await self._post(CHAT_PATH, request), []
        for raw, payload in SseParser(self.settings.max_event_bytes).feed(stream + b"\n\n"):
            if body := object_in(payload):
                call.record(call.decode(body, raw, whole=False))
                events.append(body)
        return call, events

    async def _post(self, path: str, body: Json) -> bytes:
        with await self.target.send("POST", path, json_headers(), dumps(body), reuse=False) as reply:
            raw = await reply.read(self.settings.max_body_bytes, self.settings.idle_timeout)
        if reply.status != 200:
            raise from_reply(reply.status, raw, None)
        return raw


def json_headers() -> Headers:
    return Headers({"Content-Type": "application/json"})
