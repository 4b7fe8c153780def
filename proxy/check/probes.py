"""The requests that `thinkgate check` sends, to a backend or to thinkgate in front of it."""

from dataclasses import dataclass

from proxy.check.verdicts import CAP, Sample, Verdict, ending_verdict
from proxy.config.settings import Settings
from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import ApiError
from proxy.core.fields import count_at
from proxy.core.sse import SseParser
from proxy.dialects.dialect import Dialect
from proxy.dialects.errors import from_reply
from proxy.protocols.responses.native import NativeReply
from proxy.reasoning.estimate import chunk_tokens
from proxy.reasoning.plan import respell
from proxy.reasoning.reader import CallReader
from proxy.reasoning.usage import REASONING_TOKENS
from proxy.upstream.backend import Backend, Headers
from proxy.upstream.routing import Upstream

QUESTION = "What is 17 + 25?"
WIDE_QUESTION = "Say hello in Chinese with emoji."

_ROOM = 300


@dataclass(frozen=True)
class Prober:
    target: Backend
    upstream: Upstream  # the backend itself, which counts tokens for either target
    dialect: Dialect
    model: str
    settings: Settings

    async def sample(self, question: str, budget: int | None = None) -> Sample:
        call = await self._chat(question, _ROOM, budget)
        pieces = [piece for choice in call.choices.values() for piece in choice.reasoning]
        text, usage = "".join(pieces), call.usage or {}
        reported = count_at(usage, REASONING_TOKENS)
        if not text.strip():
            return Sample(0, True, reported)
        counted = await self.upstream.counter.count([text], self.dialect.tokenize, self.model, json_headers())
        return Sample(counted.get(text) or round(sum(map(chunk_tokens, pieces))), text in counted, reported)

    async def ending(self) -> Verdict:
        """Ask through Responses, where servers get it wrong, or through chat if there is no such route."""
        request = {"model": self.model, "input": QUESTION, "stream": True, "store": False}
        try:
            raw = await self._post("/v1/responses", request | {"max_output_tokens": CAP})
        except ApiError as error:
            if error.status not in (404, 405, 501):
                raise
            call = await self._chat(QUESTION, CAP, None)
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

    async def _chat(self, question: str, cap: int, budget: int | None) -> CallReader:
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
            request = respell(request, self.dialect, budget)
        elif budget is not None:
            request["nvext"] = {"max_thinking_tokens": budget}
        call = CallReader(starts_inside=self.settings.think_opens_in_prompt)
        stream = await self._post("/v1/chat/completions", request)
        for raw, payload in SseParser(self.settings.max_event_bytes).feed(stream + b"\n\n"):
            if body := object_in(payload):
                call.record(call.decode(body, raw, whole=False))
        return call

    async def _post(self, path: str, body: Json) -> bytes:
        with await self.target.send("POST", path, json_headers(), dumps(body), reuse=False) as reply:
            raw = await reply.read(self.settings.max_body_bytes, self.settings.idle_timeout)
        if reply.status != 200:
            raise from_reply(reply.status, raw, None)
        return raw


def json_headers() -> Headers:
    return Headers({"Content-Type": "application/json"})
