"""Joining the pieces of tool calls, whatever a backend does with index and id."""

import json
from dataclasses import dataclass, field
from typing import Any, NoReturn

import orjson

from proxy.core.codec import Json, dumps, loads
from proxy.core.events import ToolCallPart

UNNAMED = "unnamed_tool"  # clients and backends refuse a call with no name, on that turn and every later one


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
    # An earlier call has the same id, so this one may turn out to be that call sent again.
    reuses_id: bool = False
    # The latest piece gave the name and no arguments, so the next one may begin the arguments anew.
    just_named: bool = False

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def looks_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and is_json(self.arguments)


class ToolCalls:
    """The calls of one choice. A call is known by its id, then by its index."""

    def __init__(self) -> None:
        self.received: list[ToolCall] = []  # A call that was sent twice is here twice.
        self._latest: dict[Any, ToolCall] = {}  # The keys are ids, indexes, and pairs of both.

    @property
    def calls(self) -> list[ToolCall]:
        """The calls, less any that repeats an earlier one's id, name and arguments. Ask at the end."""
        reused = {call.id for call in self.received if call.reuses_id}
        seen: dict[tuple[str, str], set[str | bytes]] = {}
        distinct = []
        for call in self.received:
            if call.id in reused:
                earlier = seen.setdefault((call.id, call.name), set())
                arguments = _comparable(call.arguments)
                if earlier and (arguments in earlier or not call.pieces):
                    continue
                earlier.add(arguments)
            distinct.append(call)
        return distinct

    def add(self, part: ToolCallPart) -> ToolCall:
        call = self._candidate(part)
        if call is None or _starts_another(call, part):
            call = self._begin(part.index, part.id, "")
        elif call.just_named and part.arguments.lstrip()[:1] == "{" and call.looks_whole:
            call = self._begin(call.index, call.id, call.name)
        call.id = call.id or part.id
        if part.name != call.name and not call.pieces:
            call.name += part.name
        call.name = call.name or part.name
        call.just_named = bool(part.name) and not part.arguments
        if part.arguments:
            call.pieces.append(part.arguments)
        call.extras |= {key: value for key, value in part.raw.items() if value is not None}
        call_id = part.id or call.id
        self._latest[call_id] = self._latest[part.index] = self._latest[call_id, part.index] = call
        return call

    def continued_by(self, part: ToolCallPart) -> ToolCall | None:
        """The call that would get the arguments of any part like the one just added, if that is certain."""
        call = self._candidate(part)
        # Beside a name or another id, the arguments themselves decide whether a new call begins.
        return call if call and not part.name and part.id in ("", call.id) else None

    def _begin(self, index: int | None, call_id: str, name: str) -> ToolCall:
        call = ToolCall(index, call_id, name, reuses_id=bool(call_id) and call_id in self._latest)
        self.received.append(call)
        return call

    def _candidate(self, part: ToolCallPart) -> ToolCall | None:
        if part.id and part.id in self._latest:
            return self._latest.get((part.id, part.index)) or self._latest[part.id]
        if part.index is not None and (part.index in self._latest or part.id or part.name):
            return self._latest.get(part.index)
        return self.received[-1] if self.received else None


def _starts_another(call: ToolCall, part: ToolCallPart) -> bool:
    """Neither field decides alone: ids can repeat (Ollama has 999) or be absent, and so can indexes."""
    other_id = bool(part.id and call.id) and part.id != call.id
    other_index = part.index != call.index
    named_again = bool(part.name and call.name)
    if (other_id and part.name) or (named_again and other_index and part.name != call.name):
        return True
    # Otherwise it takes a new header, and arguments that could not continue those so far.
    new_header = other_id or (named_again and (other_index or not part.id or bool(part.arguments.strip())))
    return new_header and part.arguments.lstrip()[:1] in ("", "{") and call.looks_whole


def _comparable(arguments: str) -> str | bytes:
    """The arguments without their spacing and key order, which a backend may change when it repeats them."""
    try:
        return orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return arguments


def object_json(arguments: str) -> str:
    """A JSON object for a call's arguments. Anything else is wrapped, so that the tool rejects it."""
    if not arguments.strip():
        return "{}"
    try:
        is_object = isinstance(json.loads(arguments, parse_constant=_refuse_constant), dict)
    except (ValueError, RecursionError):
        is_object = False
    return arguments if is_object else dumps({"invalid_json": arguments}).decode()


def _refuse_constant(name: str) -> NoReturn:
    """Python reads NaN and Infinity, which are not JSON and which a JavaScript client cannot read."""
    raise ValueError(name)
