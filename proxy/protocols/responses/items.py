"""Output items. Each is added when made, takes deltas, and is closed once."""

import math
from dataclasses import dataclass

from proxy.core.codec import Json, object_in
from proxy.core.events import Repeater
from proxy.core.tool_calls import ToolCall
from proxy.protocols.responses.emitter import Emitter
from proxy.protocols.responses.ids import item_id
from proxy.protocols.responses.tools import Offer

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


@dataclass(slots=True)
class Output:
    """A response's items as they stand, and where their events go."""

    response_id: str
    events: Emitter
    items: list[Json]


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


class _TextItem(_Item):
    """An item whose open part grows token by token."""

    _template: bytes
    _pieces: list[str]

    def repeater(self) -> Repeater | None:
        return self._events.repeater(self._template, self._pieces)


class ReasoningItem(_TextItem):
    """Streamed as a summary, and finished with `content` too: only this form suits every client."""

    def __init__(self, output: Output) -> None:
        super().__init__(output, "reasoning", {"summary": []})
        self._part = self._where | {"summary_index": 0}
        self._pieces = []
        self._template = Emitter.template("reasoning_summary_text.delta", self._part)
        self._events.emit(
            "reasoning_summary_part.added", self._part | {"part": {"type": "summary_text", "text": ""}}
        )

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._events.emit_delta(self._template, text)

    def close(self, status: str) -> None:
        text = "".join(self._pieces)
        summary = {"type": "summary_text", "text": text}
        self._events.emit("reasoning_summary_text.done", self._part | {"text": text})
        self._events.emit("reasoning_summary_part.done", self._part | {"part": summary})
        self._item |= {
            "status": status,
            "summary": [summary],
            "content": [{"type": "reasoning_text", "text": text}],
        }
        self._announce("done")


class MessageItem(_TextItem):
    def __init__(self, output: Output) -> None:
        super().__init__(output, "message", {"role": "assistant", "content": []})
        self._kind = ""
        self._part: Json = {}
        self._template = b""
        self._pieces = []
        self._logprobs: list[Json] = []

    def add(self, kind: str, text: str, logprobs: list[Json] | None = None) -> None:
        """Add to the part of this kind: `output_text` or `refusal`."""
        if kind != self._kind:
            self._close_part()
            self._open_part(kind)
        self._pieces.append(text)
        if logprobs:
            entries = [_logprob(entry) | {"top_logprobs": _alternatives(entry)} for entry in logprobs]
            self._logprobs += entries
            self._events.emit("output_text.delta", self._part | {"delta": text, "logprobs": entries})
        else:
            self._events.emit_delta(self._template, text)

    def close(self, status: str) -> None:
        self._close_part()
        self._item["status"] = status
        self._announce("done")

    def _open_part(self, kind: str) -> None:
        self._kind, self._pieces, self._logprobs = kind, [], []
        self._part = self._where | {"content_index": len(self._item["content"])}
        self._template = Emitter.template(
            f"{kind}.delta", self._part | ({} if kind == "refusal" else {"logprobs": []})
        )
        self._events.emit("content_part.added", self._part | {"part": self._content()})

    def _close_part(self) -> None:
        if self._kind:
            content = self._content()
            self._item["content"].append(content)
            said = {key: value for key, value in content.items() if key not in ("type", "annotations")}
            self._events.emit(f"{self._kind}.done", self._part | said)
            self._events.emit("content_part.done", self._part | {"part": content})

    def _content(self) -> Json:
        text = "".join(self._pieces)
        if self._kind == "refusal":
            return {"type": "refusal", "refusal": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self._logprobs}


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
        self._call = call
        self._kind = offer.kind
        self._template = Emitter.template("function_call_arguments.delta", self._where)

    def add(self, arguments: str) -> None:
        if self._kind == "function":
            self._events.emit_delta(self._template, arguments)

    def close(self) -> None:
        arguments = self._call.arguments
        if not arguments.strip():
            self.add("{}")
            arguments += "{}"
        self._settle(arguments, "completed")
        if self._kind == "function":
            done = {"name": self._item["name"], "arguments": arguments}
            self._events.emit("function_call_arguments.done", self._where | done)
        elif self._kind == "custom":
            self._events.emit("custom_tool_call_input.delta", self._where | {"delta": self._item["input"]})
            self._events.emit("custom_tool_call_input.done", self._where | {"input": self._item["input"]})
        self._announce("done")

    def abandon(self) -> None:
        """Leave the call unclosed: Codex runs whatever is closed."""
        self._settle(self._call.arguments, "incomplete")

    def _settle(self, arguments: str, status: str) -> None:
        self._item["status"] = status
        if self._kind == "function":
            self._item["arguments"] = arguments
        elif self._kind == "custom":
            text = (object_in(arguments) or {}).get("input")
            self._item["input"] = text if isinstance(text, str) else arguments
        else:
            self._item["arguments"] = object_in(arguments) or {}


def _alternatives(entry: Json) -> list[Json]:
    others = entry.get("top_logprobs")
    return (
        [_logprob(other) for other in others if isinstance(other, dict)] if isinstance(others, list) else []
    )


def _logprob(entry: Json) -> Json:
    value = entry.get("logprob")
    finite = isinstance(value, int | float) and math.isfinite(value)
    return {
        "token": entry.get("token", ""),
        "logprob": value if finite else _LEAST_LOGPROB,
        "bytes": entry.get("bytes") or [],
    }
