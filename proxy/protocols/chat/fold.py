"""A chat reply for a client that does not stream: the backend's own body, or a fold of its chunks."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

from proxy.core.codec import Json, dumps
from proxy.core.events import BLOCK_FIELDS, Chunk, Delta, Outcome, Repeater
from proxy.core.tool_calls import ToolCall, ToolCalls
from proxy.protocols.backend_state import Blocks
from proxy.protocols.chat.hiding import hide_reasoning
from proxy.protocols.parts import collector, discard
from proxy.reasoning.reading.extraction import text_of

_LABELS = frozenset({"role", "id", "type", "name"})  # repeated in chunks, where other strings continue


class _Pieces(list[str]):
    """A string that is still arriving."""


@dataclass(slots=True)
class _Choice:
    fields: Json = field(default_factory=dict)
    message: Json = field(default_factory=dict)
    tool_calls: ToolCalls = field(default_factory=ToolCalls)
    content: list[str | Json] = field(default_factory=list)  # pieces of text, and parts such as `thinking`
    blocks: dict[str, Blocks] = field(default_factory=dict)

    def add(self, delta: Delta) -> None:
        _merge(self.fields, delta.choice, skip=("delta", "message", "usage"), joins=False)
        lists = [name for name in BLOCK_FIELDS if isinstance(delta.message.get(name), list)]
        _merge(self.message, delta.message, skip=("tool_calls", "content", *lists), joins=True)
        if content := delta.message.get("content"):
            self.content += [content] if isinstance(content, str) else content
        for name in lists:
            for entry in filter(lambda entry: isinstance(entry, dict), delta.message[name]):
                self.blocks.setdefault(name, Blocks()).add(entry, may_continue=True)
        for part in delta.tool_calls:
            self.tool_calls.add(part)

    def whole(self, index: int) -> Json:
        message = {"role": "assistant", **_joined(self.message)}
        if calls := self.tool_calls.calls:
            message["tool_calls"] = [_whole_call(call) for call in calls]
        message |= {name: blocks.whole() for name, blocks in self.blocks.items()}
        message["content"] = _whole_content(self.content)
        return {"index": index, "message": message, "logprobs": None, **self.fields}


class ChatFold:
    keeps_reply = True
    stream_type = None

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
        # Chunks repeat their root fields, where a choice's add up. Azure's filter chunks leave them blank.
        for key, value in chunk.body.items():
            if value is not None and key != "usage" and (value or key not in self._root):
                self._root[key] = value
        for delta in chunk.deltas:
            if delta.index not in self._choices:
                self._choices[delta.index] = _Choice()
            self._choices[delta.index].add(delta)
        return b""

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        delta = chunk.deltas[0]
        choice = self._choices[delta.index]
        # A list such as logprobs grows with every chunk, and a running count that stays is the latest.
        adds_more = any(
            isinstance(value, list | dict) and value
            for name, value in delta.choice.items()
            if name != "delta"
        )
        if adds_more or (chunk.count_key != "usage" and chunk.count_key in chunk.body):
            return None
        if delta.tool_calls:
            call = choice.tool_calls.continued_by(delta.tool_calls[0])
            return collector(call.pieces) if call else None
        if self._hides and delta.reasoning:
            return discard
        name = str(chunk.token_path[0])
        return collector(cast(list[str], choice.content) if name == "content" else choice.message[name])

    def heartbeat(self) -> bytes:
        return b""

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
        original = self._original
        is_untouched = (
            original and original.usage == outcome.usage and not (outcome.intervened or self._shown_model)
        )
        return (original.raw if original and is_untouched else None) or dumps(self.completion(outcome))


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


def _whole_content(pieces: list[str | Json]) -> str | list[Json] | None:
    """A string, unless the backend sent parts. Neighbours of one kind become one part."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(cast(list[str], pieces)) or None
    parts = [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]
    whole: list[Json] = []
    for kind, run in groupby(parts, lambda part: part.get("type")):
        if kind in ("text", "thinking"):
            merged: Json = {}
            for part in run:
                _merge(merged, part, joins=True)
            if isinstance(merged.get("thinking"), list) and all(map(_is_text_part, merged["thinking"])):
                merged["thinking"] = [{"type": "text", "text": text_of(merged["thinking"], "thinking")}]
            whole.append(_joined(merged))
        else:
            whole += run
    return whole


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text"


def _whole_call(call: ToolCall) -> Json:
    extras = {key: value for key, value in call.extras.items() if key != "index"}
    function = {"name": call.name, "arguments": call.arguments}
    return {"type": "function", **extras, "id": call.id, "function": function}
