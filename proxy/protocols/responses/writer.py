"""Writes the parts of a reply as Responses items and events.

At most one reasoning or message item is open, and whatever comes next closes it. Tool calls stay
open until the ending is known. A reply that does not stream is written the same way, with no events.
"""

from proxy.core.codec import Json
from proxy.core.events import Chunk, Outcome, Repeater
from proxy.core.tool_calls import UNNAMED, ToolCall
from proxy.protocols.framing import SSE_WITH_DONE, Framing
from proxy.protocols.parts import Part, Parts, TextKind
from proxy.protocols.responses.emitter import Emitter
from proxy.protocols.responses.fields import ResponseFields
from proxy.protocols.responses.ids import new_call_id
from proxy.protocols.responses.items import CallItem, MessageItem, Output, ReasoningItem, StateItem
from proxy.protocols.responses.resource import ended_response
from proxy.protocols.responses.text_notes import TextNotes
from proxy.protocols.responses.tools import Toolbox


class ResponseWriter:
    keeps_reply = True

    def __init__(
        self,
        response: Json,
        fields: ResponseFields,
        toolbox: Toolbox,
        framing: Framing = SSE_WITH_DONE,
        *,
        is_warm_up: bool = False,
    ) -> None:
        self._response = response
        self._toolbox = toolbox
        self._framing = framing
        self._events = Emitter(bool(fields.stream), framing)
        self._output = Output(response["id"], self._events)
        self._notes = TextNotes(fields.wants_logprobs)
        self._parts = Parts(self._start_text, self._start_call, shows_reasoning=not fields.hides_reasoning)
        self._open: ReasoningItem | MessageItem | None = None
        self._call_items: dict[ToolCall, CallItem] = {}
        self._call_ids: set[str] = set()
        # These wait in the emitter until there is a chunk or a heartbeat to send them with.
        self._events.emit("created", {"response": response})
        if not is_warm_up:
            self._events.emit("in_progress", {"response": response})

    def write(self, chunk: Chunk) -> bytes:
        for delta in chunk.deltas:
            self._notes.add(delta)
            self._parts.add(delta, chunk.whole)
        return self._events.take()

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        delta = chunk.deltas[0]
        return None if self._notes.are_in(delta) else self._parts.repeater(delta)

    def lead_with(self, item: Json) -> None:
        """Begin the output with an item that is already whole."""
        self._output.items.append(item)
        for stage in ("added", "done"):
            self._events.emit(f"output_item.{stage}", {"output_index": 0, "item": item})

    def heartbeat(self) -> bytes:
        """This is an event, because Codex does not take a comment as a sign of life."""
        self._events.emit("in_progress", {"response": self._response})
        return self._events.take()

    def conclude(self, outcome: Outcome, now: int) -> Json:
        """Close what is open, and return the final Response."""
        self._parts.release_blank_text()
        for call, is_whole in self._parts.end_calls(outcome.ending):
            item = self._call_items[call]
            self._parts.state.add_call(item.call_id, call)
            if is_whole:
                item.close()
            else:
                item.abandon()
        self._close_with_state("completed" if outcome.ending.status == "completed" else "incomplete")
        return ended_response(self._response, self._output.items, outcome, now)

    def finish(self, response: Json) -> bytes:
        """The last events of a stream, for the Response that `conclude` returned."""
        self._events.emit(response["status"], {"response": response})
        return self._events.take() + self._framing.end

    def _start_text(self, kind: TextKind) -> Part:
        if kind == "reasoning":
            self._close_open()
            self._open = ReasoningItem(self._output)
            return self._open.summary
        if not isinstance(self._open, MessageItem):
            self._close_with_state()
            self._open = MessageItem(self._output, self._notes)
        return self._open.start_part(is_refusal=kind == "refusal")

    def _start_call(self, call: ToolCall) -> Part:
        call_id = call.id if call.id and call.id not in self._call_ids else new_call_id()
        self._call_ids.add(call_id)
        self._parts.state.add_call(call_id, call)
        self._close_with_state()
        item = self._call_items[call] = CallItem(
            self._output, call, call_id, self._toolbox.find(call.name or UNNAMED)
        )
        return item

    def _close_with_state(self, status: str = "completed") -> None:
        """Close the open item, and send what the backend needs back so far, in that item or one more."""
        state = self._parts.state.take()
        if state and isinstance(self._open, ReasoningItem):
            self._open.carry(state)
            state = None
        self._close_open(status)
        if state:
            StateItem(self._output, state).close()

    def _close_open(self, status: str = "completed") -> None:
        if self._open:
            self._open.close(status)
            self._open = None
