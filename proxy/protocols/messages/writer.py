"""Writes the parts of a reply as the content blocks of a message, streamed or whole.

Tool calls are held until the ending is known, and a cut-off call is never sent. Leaving it unclosed would
not be enough, because some clients run any call whose arguments parse.
"""

from proxy.core.codec import Json
from proxy.core.errors import bad_gateway
from proxy.core.events import Chunk, Ending, Outcome, Repeater
from proxy.core.tool_calls import UNNAMED, object_json
from proxy.protocols.messages.fields import MessageFields
from proxy.protocols.messages.ids import new_call_id
from proxy.protocols.messages.outputs import BlockType, BodyOutput, EventOutput
from proxy.protocols.messages.resource import message_usage, new_message, stop_fields
from proxy.protocols.parts import Part, Parts, TextKind
from proxy.protocols.writer import SSE_TYPE

# Clients drop thinking that has no signature. This one stands in when there is no backend state to carry.
PLAIN_SIGNATURE = "thinkgate"
# vLLM and SGLang name the stop string in these fields of a choice.
_STOP_STRING_FIELDS = ("stop_reason", "matched_stop")


class MessageWriter:
    keeps_reply = True

    def __init__(self, fields: MessageFields) -> None:
        message = new_message(fields.model)
        self.message_id: str = message["id"]
        self.stream_type = SSE_TYPE if fields.stream else None
        self.has_begun = False  # whether the backend has sent any of its reply
        self._output = EventOutput(message) if fields.stream else BodyOutput(message)
        self._parts = Parts(self._start_text, None, shows_reasoning=not fields.hides_reasoning)
        self._open: BlockType | None = None
        # A cap of 0 reaches the backend as 1, and that token is not for the client.
        self._wants_content = fields.max_tokens > 0
        self._stop_sequences = fields.stop_sequences or []
        self._stopped_by: str | None = None

    def write(self, chunk: Chunk) -> bytes:
        self.has_begun = True
        for delta in chunk.deltas:
            if self._wants_content:
                self._parts.add(delta, chunk.whole)
            if delta.finish:
                self._note_stop_string(delta.choice)
        return self._output.take()

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        return self._parts.repeater(chunk.deltas[0])

    def heartbeat(self) -> bytes:
        self._output.ping()
        return self._output.take()

    def finish(self, outcome: Outcome) -> bytes:
        """The last events of a stream, or the whole body. A failure with no stream raises its ApiError."""
        ending = outcome.ending
        if ending.status == "failed":
            self._stop_block()
            self._output.fail(ending.error or bad_gateway("The backend failed."))
        else:
            stop = self._stop_fields(ending, sent_calls=self._send_calls(ending))
            self._output.end(
                stop, {"usage": message_usage(outcome.usage or {}), "thinkgate": outcome.report()}
            )
        return self._output.take()

    def _note_stop_string(self, choice: Json) -> None:
        for name in _STOP_STRING_FIELDS:
            # The same fields may hold a token's number, or some other word for the ending.
            if choice.get(name) in self._stop_sequences:
                self._stopped_by = choice[name]

    def _send_calls(self, ending: Ending) -> bool:
        """Stop the open block and send the whole calls. Returns whether there were any."""
        calls = {new_call_id(call.id): call for call, is_whole in self._parts.end_calls(ending) if is_whole}
        for call_id, call in calls.items():
            self._parts.state.add_call(call_id, call)
        self._stop_block()
        if calls:
            self._send_state()
        for call_id, call in calls.items():
            block = {
                "type": "tool_use",
                "id": call_id,
                "name": call.name or UNNAMED,
                "caller": {"type": "direct"},
            }
            self._output.add_call(block, object_json(call.arguments))
        return bool(calls)

    def _stop_fields(self, ending: Ending, sent_calls: bool) -> Json:
        if ending.status != "completed" or not self._wants_content:
            return stop_fields("refusal" if ending.reason == "content_filter" else "max_tokens")
        if sent_calls:
            return stop_fields("tool_use")
        return stop_fields("stop_sequence" if self._stopped_by else "end_turn", self._stopped_by)

    def _start_text(self, kind: TextKind) -> Part:
        self._stop_block()
        if kind != "reasoning":
            self._send_state()
        self._open = "thinking" if kind == "reasoning" else "text"
        return self._output.start_block(self._open)

    def _stop_block(self) -> None:
        if self._open == "thinking":
            self._output.stop_block(self._parts.state.take() or PLAIN_SIGNATURE)
        elif self._open:
            self._output.stop_block()
        self._open = None

    def _send_state(self) -> None:
        """What the backend needs back, and no thinking block has carried, goes in an empty one."""
        if state := self._parts.state.take():
            self._output.start_block("thinking").add("")
            self._output.stop_block(state)
