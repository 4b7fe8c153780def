"""Turns a backend's deltas into the parts of a reply: reasoning, text, refusals and tool calls.

This module decides where a part starts and what goes into it. A writer decides what the part looks like
in its protocol. One run of reasoning, text or refusal is open at a time, and the next part ends it.
Tool calls stay open until the ending is known, because only the ending says whether they are whole.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Literal, Protocol, TypeVar, cast

from proxy.core.events import Delta, Ending, Repeater, ToolCallPart
from proxy.core.tool_calls import ToolCall, ToolCalls, is_json
from proxy.protocols.backend_state import StateCollector

T = TypeVar("T")
TextKind = Literal["reasoning", "text", "refusal"]


class Part(Protocol):
    """A part that a writer has started."""

    def add(self, text: str) -> None: ...

    def repeater(self) -> Repeater:
        """A shortcut that does what `add` does, and returns the client's bytes at once."""


def collector(pieces: list[str]) -> Repeater:
    """A repeater that keeps each token and sends nothing."""

    def collect(_count: bytes, _literal: bytes, token: str) -> bytes:
        pieces.append(token)
        return b""

    return collect


def discard(_count: bytes, _literal: bytes, _token: str) -> bytes:
    return b""


def _weakly(method: Callable[[T], Part]) -> Callable[[T], Part]:
    reference = weakref.WeakMethod(method)
    return lambda argument: cast(Callable[[T], Part], reference())(argument)


class Parts:
    def __init__(
        self,
        start_text: Callable[[TextKind], Part],
        start_call: Callable[[ToolCall], Part] | None,
        *,
        shows_reasoning: bool,
    ) -> None:
        """A writer with no `start_call` hears nothing of the calls until it asks, with `end_calls`."""
        self.state = StateCollector(shows_reasoning)
        # These are the writer's own methods. Held strongly, they would keep a finished reply in memory.
        self._start_text = _weakly(start_text)
        self._start_call = start_call and _weakly(start_call)
        self._shows_reasoning = shows_reasoning
        self._open: dict[TextKind, Part] = {}  # It holds one part at most.
        # Whitespace makes no part by itself, so it waits here for something visible.
        self._blank: dict[TextKind, list[str]] = defaultdict(list)
        self._calls = ToolCalls()
        self._call_parts: dict[ToolCall, Part] = {}

    def add(self, delta: Delta, whole: bool) -> None:
        """Take the next delta of a stream, or the `whole` of a reply that did not stream."""
        self.state.add_message(delta.message, whole)
        if delta.reasoning and self._shows_reasoning:
            self._add_text("reasoning", delta.reasoning)
        if delta.text:
            self._add_text("text", delta.text)
        if delta.refusal:
            self._add_text("refusal", delta.refusal)
        for piece in delta.tool_calls:
            self._add_to_call(piece)

    def repeater(self, delta: Delta) -> Repeater | None:
        """A shortcut for deltas that differ from the one just added only in their token, if one is safe."""
        if self.state.has_blocks(delta.message):
            return None
        if delta.tool_calls:
            return self._call_repeater(delta.tool_calls[0])
        if delta.reasoning and not self._shows_reasoning:
            return discard
        part = self._open.get("text" if delta.text else "reasoning")
        return part.repeater() if part else None

    def release_blank_text(self) -> None:
        """At the end, make a part of the text that is only whitespace, unless it merely led up to a call."""
        if self._blank["text"] and not self._calls.received:
            self._open_text("text")

    def end_calls(self, ending: Ending) -> list[tuple[ToolCall, bool]]:
        """Each call of the reply, and whether it is whole. One that is not whole was cut off."""
        calls = self._calls.calls
        for call in calls[len(self._call_parts) :]:
            self._open_call(call)
        return with_wholeness(calls, ending)

    def _add_text(self, kind: TextKind, text: str) -> None:
        if part := self._open.get(kind):
            part.add(text)
            return
        self._blank[kind].append(text)
        if not text.isspace():
            self._open_text(kind)

    def _open_text(self, kind: TextKind) -> None:
        self._start_waiting_calls()
        part = self._start_text(kind)
        self._open = {kind: part}
        self.state.reasoning_comes_back |= kind == "reasoning"
        part.add("".join(self._blank.pop(kind)))

    def _add_to_call(self, piece: ToolCallPart) -> None:
        call = self._calls.add(piece)
        if part := self._call_parts.get(call):
            if piece.arguments:
                part.add(piece.arguments)
        elif call.name and call.pieces:  # A name may come in pieces, and is whole once the arguments begin.
            self._start_waiting_calls()

    def _call_repeater(self, piece: ToolCallPart) -> Repeater | None:
        call = self._calls.continued_by(piece)
        if call is None:
            return None
        part = self._call_parts.get(call)
        return part.repeater() if part else collector(call.pieces)

    def _start_waiting_calls(self) -> None:
        received = self._calls.received
        while self._start_call and len(self._call_parts) < len(received):
            call = received[len(self._call_parts)]
            if call.reuses_id:
                # Only the end shows whether it is a repeat. Later calls wait too, to keep their order.
                return
            self._open_call(call)

    def _open_call(self, call: ToolCall) -> None:
        if self._start_call:
            self._open = {}
            part = self._call_parts[call] = self._start_call(call)
            if call.pieces:
                part.add(call.arguments)


def with_wholeness(calls: list[ToolCall], ending: Ending) -> list[tuple[ToolCall, bool]]:
    return [(call, _is_whole(call, ending, last=call is calls[-1])) for call in calls]


def _is_whole(call: ToolCall, ending: Ending, last: bool) -> bool:
    if ending.status == "completed":
        return True
    if last:
        # Dynamo repairs cut-off arguments into valid, wrong JSON, so parsing proves nothing after a cut.
        return not ending.abrupt and is_json(call.arguments)
    return is_json(call.arguments.strip() or "{}")
