"""Ollama's own replies, which are lines of JSON, read as chat chunks."""

import re

from proxy.core.codec import Json
from proxy.core.errors import bad_gateway
from proxy.core.fields import count_at
from proxy.core.frame_shape import FrameShape, TokenPath
from proxy.core.sse import Frame
from proxy.dialects.wire import object_from_backend

NDJSON = "application/x-ndjson"

# The keys of a chunk's body that hold what chat completions has no place for.
IN_FRAME, IN_MESSAGE, IN_LAST_FRAME = "ollama_frame", "ollama_message", "ollama_last_frame"

_READ_IN_FRAME = frozenset(
    {"model", "created_at", "message", "response", "thinking", "tool_calls", "logprobs", "done"}
)
_READ_IN_MESSAGE = frozenset({"role", "content", "thinking", "tool_calls"})
# Every frame opens with its own time, so only what follows this can repeat.
_OPENING = re.compile(rb'\{"model": ?"[^"\\\n]*", ?"created_at": ?"[-+:.0-9TZ]*"').match


class LineDecoder:
    """Reads /api/chat and /api/generate alike. The split of the input never changes the data."""

    __slots__ = ("_max_line_bytes", "pending")

    def __init__(self, max_line_bytes: int) -> None:
        self._max_line_bytes = max_line_bytes
        self.pending = bytearray()

    @property
    def holds_whole_reply(self) -> bool:
        return self.pending.startswith(b"{")

    def feed(self, data: bytes) -> list[Frame]:
        pending, frames, start = self.pending, [], 0
        unsearched = len(pending)
        pending += data
        while (end := pending.find(b"\n", unsearched) + 1) and end - start <= self._max_line_bytes:
            frames.append(_frame(bytes(pending[start:end])))
            start = unsearched = end
        del pending[:start]
        return frames

    def check_size(self) -> None:
        if len(self.pending) > self._max_line_bytes:
            raise bad_gateway(f"The backend sent a line of more than {self._max_line_bytes} bytes.")

    def close(self) -> Frame:
        rest, self.pending = bytes(self.pending), bytearray()
        return _frame(rest)

    def is_done(self, payload: bytes) -> bool:
        return False  # the last frame has the ending and the counts, so it is read like any other

    def body(self, payload: bytes) -> Json:
        frame = object_from_backend(payload)
        return frame if frame.get("error") else self._as_chunk(frame)

    def shape_of(self, raw: bytes, path: TokenPath, token: str, count_key: str | None) -> FrameShape | None:
        return FrameShape.after_opening(_OPENING, raw, path, token, self.body)

    def _as_chunk(self, frame: Json) -> Json:
        message = frame.get("message") or frame | {"content": frame.get("response")}
        if type(message) is not dict:
            raise bad_gateway("The backend sent a frame whose `message` has the wrong shape.")
        delta = {"content": message.get("content") or ""}
        if thinking := message.get("thinking"):
            delta["reasoning"] = thinking
        if calls := message.get("tool_calls"):
            delta["tool_calls"] = calls
        choice: Json = {"index": 0, "delta": delta, "finish_reason": None}
        if logprobs := frame.get("logprobs"):
            choice["logprobs"] = {"content": logprobs}
        chunk = {"object": "chat.completion.chunk", "model": frame.get("model"), "choices": [choice]}
        if frame.get("done") is True:
            choice["finish_reason"] = frame.get("done_reason") or "stop"
            if (completion := count_at(frame, "eval_count")) is not None:
                prompt = count_at(frame, "prompt_eval_count") or 0
                chunk["usage"] = {
                    "prompt_tokens": prompt,
                    "completion_tokens": completion,
                    "total_tokens": prompt + completion,
                }
        return chunk


class KeepingDecoder(LineDecoder):
    """For a client of Ollama's own API, which is owed the fields that thinkgate does not know."""

    __slots__ = ()

    def _as_chunk(self, frame: Json) -> Json:
        chunk = super()._as_chunk(frame)
        if rest := _without(frame, _READ_IN_FRAME):
            chunk[IN_LAST_FRAME if frame.get("done") is True else IN_FRAME] = rest
        if rest := _without(frame.get("message") or {}, _READ_IN_MESSAGE):
            chunk[IN_MESSAGE] = rest
        return chunk


def _frame(line: bytes) -> Frame:
    return line, line.strip()


def _without(fields: Json, names: frozenset[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
