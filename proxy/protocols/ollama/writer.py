"""Writes a reply in Ollama's API: a line for each chunk, or one body."""

import time
from collections.abc import Callable

from proxy.core.codec import Json, loads
from proxy.core.events import Chunk, Delta, Ending, Outcome, Repeater
from proxy.core.fields import count_at, get
from proxy.core.tool_calls import UNNAMED, ToolCalls, object_json
from proxy.dialects.ollama_lines import IN_FRAME, IN_LAST_FRAME, IN_MESSAGE, NDJSON
from proxy.protocols.framing import encode
from proxy.protocols.logprobs import answer_logprobs
from proxy.protocols.ollama.fields import OllamaRequest
from proxy.protocols.ollama.frames import Frames, error_reply, line
from proxy.protocols.parts import collector, discard, with_wholeness
from proxy.reasoning.counting.usage import REASONING_TOKENS


class OllamaWriter:
    """Ollama itself sends a tool call whole. Another backend's calls wait until the ending is known."""

    def __init__(
        self, request: OllamaRequest, *, from_ollama: bool, clock: Callable[[], int] = time.monotonic_ns
    ) -> None:
        self.stream_type = NDJSON if request.streams else None
        self.keeps_reply = not (request.streams and from_ollama)
        self.has_begun = False  # whether the backend has sent any of its reply
        self._hides_reasoning = request.fields.hides_reasoning
        self._frames = Frames(request.fields.model, request.is_generate)
        self._from_ollama, self._clock = from_ollama, clock
        self._began_at = clock()
        self._first_token_at: int | None = None
        self._ended_at: int | None = None
        self._calls = ToolCalls()
        self._last_fields: Json = {}  # of Ollama's own last frame
        # What a reply that does not stream has so far.
        self._texts: dict[str, list[str]] = {"content": [], "thinking": []}
        self._message: Json = {}
        self._fields: Json = {}

    def write(self, chunk: Chunk) -> bytes:
        self.has_begun = True
        return b"".join([self._write(delta, chunk) for delta in chunk.deltas])

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        delta = chunk.deltas[0]
        if self._root_fields(delta, chunk) or IN_MESSAGE in chunk.body:
            return None
        if delta.tool_calls:
            call = None if self._from_ollama else self._calls.continued_by(delta.tool_calls[0])
            return collector(call.pieces) if call else None
        if delta.reasoning and self._hides_reasoning:
            return discard
        key = "thinking" if delta.reasoning else "content"
        return self._frames.repeater(key) if self.stream_type else collector(self._texts[key])

    def heartbeat(self) -> bytes:
        return line(self._frames.make({}))

    def finish(self, outcome: Outcome) -> bytes:
        ending = outcome.ending
        if ending.error:
            return line(error_reply(ending.error)[0])
        calls = self._whole_calls(ending)
        out = self._send({"tool_calls": calls}, {}) if calls else b""
        last = self._last_frame_fields(outcome)
        if self.stream_type:
            return out + line(self._frames.make({}, last))
        texts = {key: "".join(pieces) for key, pieces in self._texts.items() if pieces}
        return encode(self._frames.make(texts | self._message, self._fields | last))

    def _write(self, delta: Delta, chunk: Chunk) -> bytes:
        said = {"content": delta.text + delta.refusal, "thinking": delta.reasoning}
        message = {key: text for key, text in said.items() if text} | chunk.body.get(IN_MESSAGE, {})
        if self._first_token_at is None and (message or delta.tool_calls) and not chunk.whole:
            self._first_token_at = self._clock()
        if self._hides_reasoning:
            message.pop("thinking", None)
        if delta.finish:
            self._ended_at, self._last_fields = self._clock(), chunk.body.get(IN_LAST_FRAME, {})
        if delta.tool_calls and self._from_ollama:
            message["tool_calls"] = [part.raw for part in delta.tool_calls]
        else:
            for part in delta.tool_calls:
                self._calls.add(part)
        fields = self._root_fields(delta, chunk)
        return self._send(message, fields) if message or fields else b""

    def _root_fields(self, delta: Delta, chunk: Chunk) -> Json:
        logprobs = answer_logprobs(delta) if self._hides_reasoning else get(delta.choice, "logprobs.content")
        fields: Json = chunk.body.get(IN_FRAME, {})
        return fields | {"logprobs": logprobs} if logprobs else fields

    def _send(self, message: Json, fields: Json) -> bytes:
        if self.stream_type:
            return line(self._frames.make(message, fields))
        for key, pieces in self._texts.items():
            if key in message:
                pieces.append(message.pop(key))
        _gather(self._message, message)
        _gather(self._fields, fields)
        return b""

    def _whole_calls(self, ending: Ending) -> list[Json]:
        whole = [call for call, is_whole in with_wholeness(self._calls.calls, ending) if is_whole]
        return [
            {
                **({"id": call.id} if call.id else {}),
                "function": {
                    "index": index,
                    "name": call.name or UNNAMED,
                    "arguments": loads(object_json(call.arguments)),
                },
            }
            for index, call in enumerate(whole)
        ]

    def _last_frame_fields(self, outcome: Outcome) -> Json:
        usage, fields = outcome.usage or {}, self._last_fields | {"done": True}
        fields["done_reason"] = "stop" if outcome.ending.status == "completed" else "length"
        generated = count_at(usage, "completion_tokens")
        # Ollama's durations cover only the tokens that it counted, which a cut or a format makes too few.
        if outcome.cut or "eval_count" not in fields or fields["eval_count"] != generated:
            fields |= self._durations()
        if outcome.cut or self._hides_reasoning:
            fields.pop("context", None)  # it would be the second call's, or spell out the reasoning
        counts = {"prompt_eval_count": count_at(usage, "prompt_tokens"), "eval_count": generated}
        fields |= {name: count for name, count in counts.items() if count is not None}
        if outcome.intervened:
            reasoning = count_at(usage, REASONING_TOKENS) or 0 if usage else None
            fields["thinkgate"] = outcome.report() | {"reasoning_tokens": reasoning}
        return fields

    def _durations(self) -> Json:
        """In nanoseconds. Clients divide by these, so none that goes with a count is 0."""
        now, first = self._clock(), self._first_token_at or self._began_at
        reading, writing = max(1, first - self._began_at), max(1, (self._ended_at or now) - first)
        return {
            "total_duration": max(now - self._began_at, reading + writing),
            "load_duration": 0,
            "prompt_eval_duration": reading,
            "eval_duration": writing,
        }


def _gather(into: Json, more: Json) -> None:
    """Lists grow, and anything else is replaced."""
    for name, value in more.items():
        if type(value) is list and type(into.get(name)) is list:
            into[name] += value
        else:
            into[name] = value
