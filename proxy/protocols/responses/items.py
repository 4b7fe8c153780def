"""The items of a response's output. Each is announced when it is made, takes text, and is closed once."""

from dataclasses import dataclass, field

from proxy.core.codec import Json, object_in
from proxy.core.events import Repeater
from proxy.core.tool_calls import ToolCall
from proxy.protocols.parts import collector
from proxy.protocols.responses.emitter import Emitter
from proxy.protocols.responses.ids import item_id
from proxy.protocols.responses.text_notes import TextNotes
from proxy.protocols.responses.tools import Offer


@dataclass(slots=True)
class Output:
    """A response's items as they stand, and where their events go."""

    response_id: str
    events: Emitter
    items: list[Json] = field(default_factory=list)


class _Item:
    def __init__(self, output: Output, kind: str, fields: Json) -> None:
        self._events = output.events
        index = len(output.items)
        self._item = {
            "id": item_id(output.response_id, kind, index),
            "type": kind,
            "status": "in_progress",
            **fields,
        }
        self._where: Json = {"item_id": self._item["id"], "output_index": index}
        output.items.append(self._item)
        self._announce("added")

    def _announce(self, stage: str) -> None:
        self._events.emit(
            f"output_item.{stage}", {"output_index": self._where["output_index"], "item": self._item}
        )


class _GrowingText:
    """Text that arrives token by token, with one delta event for each."""

    def __init__(self, events: Emitter, delta_kind: str, fields: Json) -> None:
        self._events = events
        self._template = events.template(delta_kind, fields)
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._events.emit_delta(self._template, text)

    def repeater(self) -> Repeater:
        return self._events.repeater(self._template, self._pieces)


class ReasoningItem(_Item):
    """It streams as a summary and ends with `content` too, because only this form suits every client."""

    def __init__(self, output: Output) -> None:
        super().__init__(output, "reasoning", {"summary": []})
        self._at = self._where | {"summary_index": 0}
        self.summary = _GrowingText(self._events, "reasoning_summary_text.delta", self._at)
        empty = {"type": "summary_text", "text": ""}
        self._events.emit("reasoning_summary_part.added", self._at | {"part": empty})

    def carry(self, state: str) -> None:
        self._item["encrypted_content"] = state

    def close(self, status: str) -> None:
        text = self.summary.text
        summary = {"type": "summary_text", "text": text}
        self._events.emit("reasoning_summary_text.done", self._at | {"text": text})
        self._events.emit("reasoning_summary_part.done", self._at | {"part": summary})
        self._item |= {
            "status": status,
            "summary": [summary],
            "content": [{"type": "reasoning_text", "text": text}],
        }
        self._announce("done")


class StateItem(_Item):
    """A reasoning item with no text. It carries the backend's state when no other is open to do so."""

    def __init__(self, output: Output, state: str) -> None:
        super().__init__(output, "reasoning", {"summary": [], "content": [], "encrypted_content": state})

    def close(self) -> None:
        self._item["status"] = "completed"
        self._announce("done")


class _Refusal(_GrowingText):
    def __init__(self, events: Emitter, at: Json) -> None:
        super().__init__(events, "refusal.delta", at)
        self._at = at

    def content(self) -> Json:
        return {"type": "refusal", "refusal": self.text}

    def close(self) -> None:
        self._events.emit("refusal.done", self._at | {"refusal": self.text})


class _OutputText(_GrowingText):
    def __init__(self, events: Emitter, at: Json, notes: TextNotes) -> None:
        super().__init__(events, "output_text.delta", at | {"logprobs": []})
        self._at = at
        self._notes = notes
        self._logprobs: list[Json] = []
        self._annotations: list[Json] = []

    def add(self, text: str) -> None:
        if logprobs := self._notes.take_logprobs():
            self._pieces.append(text)
            self._logprobs += logprobs
            self._events.emit("output_text.delta", self._at | {"delta": text, "logprobs": logprobs})
        else:
            super().add(text)

    def content(self) -> Json:
        return {
            "type": "output_text",
            "text": self.text,
            "annotations": self._annotations,
            "logprobs": self._logprobs,
        }

    def close(self) -> None:
        self._annotations = self._notes.take_annotations(self.text)
        for index, annotation in enumerate(self._annotations):
            added = {"annotation_index": index, "annotation": annotation}
            self._events.emit("output_text.annotation.added", self._at | added)
        self._events.emit("output_text.done", self._at | {"text": self.text, "logprobs": self._logprobs})


class MessageItem(_Item):
    def __init__(self, output: Output, notes: TextNotes) -> None:
        super().__init__(output, "message", {"role": "assistant", "content": []})
        self._notes = notes
        self._part: _OutputText | _Refusal | None = None

    def start_part(self, *, is_refusal: bool) -> _GrowingText:
        self._close_part()
        at = self._part_position()
        self._part = _Refusal(self._events, at) if is_refusal else _OutputText(self._events, at, self._notes)
        self._events.emit("content_part.added", at | {"part": self._part.content()})
        return self._part

    def close(self, status: str) -> None:
        self._close_part()
        self._item["status"] = status
        self._announce("done")

    def _part_position(self) -> Json:
        return self._where | {"content_index": len(self._item["content"])}

    def _close_part(self) -> None:
        if self._part:
            self._part.close()
            content = self._part.content()
            self._events.emit("content_part.done", self._part_position() | {"part": content})
            self._item["content"].append(content)


class CallItem(_Item):
    """A function call streams its arguments. The other kinds are unwrapped from theirs at the end."""

    def __init__(self, output: Output, call: ToolCall, call_id: str, offer: Offer) -> None:
        named = {"name": offer.name, **({"namespace": offer.namespace} if offer.namespace else {})}
        shapes: dict[str, tuple[str, Json]] = {
            "function": ("function_call", named | {"arguments": ""}),
            "custom": ("custom_tool_call", named | {"input": ""}),
            "tool_search": ("tool_search_call", {"execution": "client", "arguments": {}}),
        }
        kind, fields = shapes[offer.kind]
        super().__init__(output, kind, {"call_id": call_id, **fields})
        self.call_id = call_id
        self._call = call
        self._kind = offer.kind
        self._template = self._events.template("function_call_arguments.delta", self._where)

    def add(self, text: str) -> None:
        if self._kind == "function":
            self._events.emit_delta(self._template, text)

    def repeater(self) -> Repeater:
        pieces = self._call.pieces
        return (
            self._events.repeater(self._template, pieces) if self._kind == "function" else collector(pieces)
        )

    def close(self) -> None:
        arguments = self._call.arguments
        if not arguments.strip():
            self.add("{}")
            arguments += "{}"
        self._fill_in(arguments, "completed")
        if self._kind == "function":
            done = {"name": self._item["name"], "arguments": arguments}
            self._events.emit("function_call_arguments.done", self._where | done)
        elif self._kind == "custom":
            self._events.emit("custom_tool_call_input.delta", self._where | {"delta": self._item["input"]})
            self._events.emit("custom_tool_call_input.done", self._where | {"input": self._item["input"]})
        self._announce("done")

    def abandon(self) -> None:
        """Leave the call unclosed, because Codex runs whatever is closed."""
        self._fill_in(self._call.arguments, "incomplete")

    def _fill_in(self, arguments: str, status: str) -> None:
        self._item["status"] = status
        if self._kind == "function":
            self._item["arguments"] = arguments
        elif self._kind == "custom":
            text = (object_in(arguments) or {}).get("input")
            self._item["input"] = text if isinstance(text, str) else arguments
        else:
            self._item["arguments"] = object_in(arguments) or {}
