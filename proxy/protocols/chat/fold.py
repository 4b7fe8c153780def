"""A chat reply for a client that does not stream: the backend's own body, or a fold of its chunks."""

from dataclasses import dataclass, field
from typing import Any

from proxy.core.codec import Json, dumps
from proxy.core.events import Chunk, Delta, Outcome
from proxy.core.tool_calls import ToolCall, ToolCalls
from proxy.protocols.chat.hiding import hide_reasoning

_LABELS = frozenset({"role", "id", "type", "name"})  # repeated in chunks, where other strings continue


class _Pieces(list[str]):
    """A string that is still arriving."""


@dataclass(slots=True)
class _Choice:
    fields: Json = field(default_factory=dict)
    message: Json = field(default_factory=dict)
    tool_calls: ToolCalls = field(default_factory=ToolCalls)

    def add(self, delta: Delta) -> None:
        _merge(self.fields, delta.choice, skip=("delta", "message", "usage"), joins=False)
        _merge(self.message, delta.message, skip=("tool_calls",), joins=True)
        for part in delta.calls:
            self.tool_calls.add(part)

    def whole(self, index: int) -> Json:
        message = {"role": "assistant", **_joined(self.message)}
        if calls := self.tool_calls.calls:
            message["tool_calls"] = [_whole_call(call) for call in calls]
        message["content"] = message.get("content") or None
        return {"index": index, "message": message, "logprobs": None, **self.fields}


class ChatFold:
    holds_reply = True

    def __init__(self, hides_reasoning: bool, shown_model: str | None = None) -> None:
        self._shown_model = shown_model
        self._hides = hides_reasoning
        self._original: Chunk | None = None
        self._root: Json = {}
        self._choices: dict[int, _Choice] = {}

    def write(self, chunk: Chunk) -> bytes:
        if self._hides:
            hide_reasoning(chunk)
        if chunk.whole and not self._root:
            self._original = chunk
            return b""
        # Chunks repeat their root fields, where a choice's add up.
        self._root |= {
            key: value for key, value in chunk.body.items() if value is not None and key != "usage"
        }
        for delta in chunk.deltas:
            if delta.index not in self._choices:
                self._choices[delta.index] = _Choice()
            self._choices[delta.index].add(delta)
        return b""

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> None:
        return None

    def completion(self, outcome: Outcome) -> Json:
        if self._original:
            body = self._original.body
        else:
            choices = [self._choices[index].whole(index) for index in sorted(self._choices)]
            body = self._root | {"object": "chat.completion", "choices": choices}
        if self._shown_model:
            body["model"] = self._shown_model
        if outcome.usage:
            body["usage"] = outcome.usage
        if outcome.intervened:
            body["thinkgate"] = outcome.report()
        return body

    def finish(self, outcome: Outcome) -> bytes:
        untouched = (
            self._original.raw if self._original and not (outcome.intervened or self._shown_model) else None
        )
        return untouched or dumps(self.completion(outcome))


def _merge(into: Json, source: Json, *, joins: bool, skip: tuple[str, ...] = ()) -> None:
    """Lists grow, objects merge, and strings are joined or replaced. Null replaces nothing."""
    for key, value in source.items():
        if key in skip:
            continue
        known = into.get(key)
        if isinstance(value, str) and joins and key not in _LABELS:
            if type(known) is not _Pieces:
                known = into[key] = _Pieces()
            known.append(value)
        elif type(value) is list:
            if type(known) is not list:
                known = into[key] = []
            known.extend(value)
        elif isinstance(value, dict):
            if not isinstance(known, dict):
                known = into[key] = {}
            _merge(known, value, joins=joins)
        elif value is not None or key not in into:
            into[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _joined(child) for key, child in value.items()}
    return "".join(value) if isinstance(value, _Pieces) else value


def _whole_call(call: ToolCall) -> Json:
    extras = {key: value for key, value in call.extras.items() if key != "index"}
    function = {"name": call.name, "arguments": call.arguments}
    return {"type": "function", **extras, "id": call.id, "function": function}
