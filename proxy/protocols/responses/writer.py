"""The state machine from a backend's chunks to Responses events.

At most one reasoning or message item is open, and whatever comes next closes it. Tool calls stay
open until the ending is known. A reply that does not stream is the same machine with no events.
"""

from proxy.core.codec import Json
from proxy.core.events import CallPart, Chunk, Delta, Ending, Outcome, Repeater
from proxy.core.sse import DONE
from proxy.core.tool_calls import ToolCall, ToolCalls, is_json
from proxy.protocols.logprobs import answer_logprobs
from proxy.protocols.responses.emitter import Emitter
from proxy.protocols.responses.fields import ResponseFields
from proxy.protocols.responses.ids import new_call_id
from proxy.protocols.responses.items import CallItem, MessageItem, Output, ReasoningItem
from proxy.protocols.responses.resource import ended_response
from proxy.protocols.responses.tools import Toolbox


class ResponseWriter:
    def __init__(self, response: Json, fields: ResponseFields, toolbox: Toolbox) -> None:
        self._response = response
        self._toolbox = toolbox
        self._shows_reasoning = fields.include_reasoning is not False
        self._wants_logprobs = fields.wants_logprobs
        self._events = Emitter(bool(fields.stream))
        self._output = Output(response["id"], self._events, [])
        self._open: ReasoningItem | MessageItem | None = None
        # Whitespace makes no item by itself, so it waits for something visible.
        self._blank_reasoning: list[str] = []
        self._blank_text: list[str] = []
        self._blank_logprobs: list[Json] = []
        self._calls = ToolCalls()
        self._call_items: dict[ToolCall, CallItem] = {}
        self._call_ids: set[str] = set()
        # These wait in the emitter until there is a chunk or a heartbeat to send them with.
        self._events.emit("created", {"response": response})
        self._events.emit("in_progress", {"response": response})

    def write(self, chunk: Chunk) -> bytes:
        for delta in chunk.deltas:
            if delta.reasoning and self._shows_reasoning:
                self._add_reasoning(delta.reasoning)
            if delta.text:
                self._add_text(delta)
            if delta.refusal:
                self._message().add("refusal", delta.refusal)
            for part in delta.calls:
                self._add_call(part)
        return self._events.take()

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        expected = MessageItem if chunk.deltas[0].text else ReasoningItem
        takes_it = isinstance(self._open, expected) and not self._wants_logprobs
        return self._open.repeater() if self._open and takes_it else None

    def heartbeat(self) -> bytes:
        """An event, because Codex takes no comment as a sign of life."""
        self._events.emit("in_progress", {"response": self._response})
        return self._events.take()

    def conclude(self, outcome: Outcome, now: int) -> Json:
        """Close what is open, and return the final Response."""
        ending, calls = outcome.ending, self._calls.calls
        if self._blank_text and not calls:
            self._message()
        self._announce_calls()
        for call in calls:
            if _is_cut_off(call, ending, last=call is calls[-1]):
                self._call_items[call].abandon()
            else:
                self._call_items[call].close()
        self._close_open("completed" if ending.status == "completed" else "incomplete")
        return ended_response(self._response, self._output.items, outcome, now)

    def finish(self, response: Json) -> bytes:
        self._events.emit(response["status"], {"response": response})
        return self._events.take() + DONE

    def _add_reasoning(self, text: str) -> None:
        if not isinstance(self._open, ReasoningItem):
            self._blank_reasoning.append(text)
            if text.isspace():
                return
            text, self._blank_reasoning = "".join(self._blank_reasoning), []
            self._announce_calls()
            self._close_open()
            self._open = ReasoningItem(self._output)
        self._open.add(text)

    def _add_text(self, delta: Delta) -> None:
        logprobs = answer_logprobs(delta) if self._wants_logprobs else None
        if isinstance(self._open, MessageItem):
            self._open.add("output_text", delta.text, logprobs)
            return
        self._blank_text.append(delta.text)
        self._blank_logprobs += logprobs or ()
        if not delta.text.isspace():
            self._message()

    def _message(self) -> MessageItem:
        if not isinstance(self._open, MessageItem):
            self._announce_calls()
            self._close_open()
            self._open = MessageItem(self._output)
            if self._blank_text:
                self._open.add("output_text", "".join(self._blank_text), self._blank_logprobs)
                self._blank_text, self._blank_logprobs = [], []
        return self._open

    def _add_call(self, part: CallPart) -> None:
        call = self._calls.add(part)
        if item := self._call_items.get(call):
            if part.arguments:
                item.add(part.arguments)
        elif call.name and call.pieces:  # only now is the name sure to be whole
            self._announce_calls()

    def _announce_calls(self) -> None:
        for call in self._calls.calls[len(self._call_items) :]:
            self._close_open()
            call_id = call.id if call.id and call.id not in self._call_ids else new_call_id()
            self._call_ids.add(call_id)
            item = self._call_items[call] = CallItem(
                self._output, call, call_id, self._toolbox.find(call.name)
            )
            if call.pieces:
                item.add(call.arguments)

    def _close_open(self, status: str = "completed") -> None:
        if self._open:
            self._open.close(status)
            self._open = None


def _is_cut_off(call: ToolCall, ending: Ending, last: bool) -> bool:
    if ending.status == "completed":
        return False
    if last:
        # Dynamo repairs cut-off arguments into valid, wrong JSON.
        return ending.abrupt or not is_json(call.arguments)
    return not is_json(call.arguments.strip() or "{}")
