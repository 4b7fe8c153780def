"""Joining the pieces of tool calls, whatever a backend does with index and id."""

from dataclasses import dataclass, field
from typing import Any

from proxy.core.codec import Json, loads
from proxy.core.events import CallPart


def is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True


@dataclass(slots=True, eq=False)
class ToolCall:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def looks_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and is_json(self.arguments)


class ToolCalls:
    """The calls of one choice. A call is known by its id, then by its index."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self._latest: dict[Any, ToolCall] = {}  # by id, by index, and by both

    def add(self, part: CallPart) -> ToolCall:
        call = self._candidate(part)
        if call is None or _starts_another(call, part):
            call = ToolCall(part.index)
            self.calls.append(call)
        call.id = call.id or part.id
        if part.name != call.name and not call.pieces:
            call.name += part.name
        call.name = call.name or part.name
        if part.arguments:
            call.pieces.append(part.arguments)
        call.extras |= {key: value for key, value in part.raw.items() if value is not None}
        self._latest[part.id] = self._latest[part.index] = self._latest[part.id, part.index] = call
        return call

    def _candidate(self, part: CallPart) -> ToolCall | None:
        if part.id and part.id in self._latest:
            return self._latest.get((part.id, part.index)) or self._latest[part.id]
        if part.index is not None and (part.index in self._latest or part.id or part.name):
            return self._latest.get(part.index)
        return self.calls[-1] if self.calls else None


def _starts_another(call: ToolCall, part: CallPart) -> bool:
    """Ids can repeat (Ollama has 999) or be absent, and indexes can be reused."""
    other_id = bool(part.id and call.id) and part.id != call.id
    other_index = part.index != call.index
    named_again = bool(part.name and call.name)
    if (other_id and part.name) or (named_again and other_index and part.name != call.name):
        return True
    # Otherwise it takes a new header, and arguments that could not be more of the same.
    new_header = other_id or (named_again and (other_index or not part.id or bool(part.arguments.strip())))
    return new_header and part.arguments.lstrip()[:1] in ("", "{") and call.looks_whole
