"""Builds the chat messages of a translated request, in a form that chat templates accept.

Content comes in as chat content parts: `{"type": "text", ...}`, `{"type": "image_url", ...}` and so on.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from proxy.core.codec import Json
from proxy.core.tool_calls import UNNAMED
from proxy.dialects.dialect import Dialect
from proxy.protocols.backend_state import BackendState

_NOT_RUN = "This call was not run."


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def text_in(parts: list[Json], separator: str = "\n") -> str:
    return separator.join(part["text"] for part in parts if part["type"] == "text")


def media_in(parts: list[Json]) -> list[Json]:
    return [part for part in parts if part["type"] != "text"]


@dataclass(slots=True)
class PastCall:
    id: str
    name: str
    arguments: str
    cut_off: bool = False
    backends_id: str | None = None  # where the client knows the call by another `id`
    result: list[Json] | None = None

    @property
    def sent_id(self) -> str:
        return self.backends_id or self.id


@dataclass(slots=True)
class _AssistantStep:
    """Everything that the assistant did at one go, and the results that it got."""

    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[PastCall] = field(default_factory=list)
    has_results: bool = False
    state: BackendState = field(default_factory=BackendState)
    written_last: list[str] | None = None  # This is `reasoning` or `text`.

    def write(self, pieces: list[str], piece: str) -> None:
        """Add to `reasoning` or `text`. Where the other interrupted it, it goes on just as it was written."""
        if pieces and self.written_last is pieces:
            pieces.append("\n")
        pieces.append(piece)
        self.written_last = pieces

    def messages(self, dialect: Dialect) -> list[Json]:
        # A call that was cut off has arguments that the model never finished, so it is best forgotten.
        calls = [call for call in self.calls if call.result is not None or not call.cut_off]
        assistant = self._assistant_message(calls, dialect)
        messages = [assistant] if assistant else []
        attached = []
        # Strict backends want a result for every call. Many templates match the two only by their order.
        for call in calls:
            parts = [text_part(_NOT_RUN)] if call.result is None else call.result
            messages.append({"role": "tool", "tool_call_id": call.sent_id, "content": text_in(parts)})
            if media := media_in(parts):
                attached += [text_part(f"The result of tool call {call.sent_id} includes:"), *media]
        # A tool message holds only text, so the media go in a user message after the results.
        return [*messages, {"role": "user", "content": attached}] if attached else messages

    def _assistant_message(self, calls: list[PastCall], dialect: Dialect) -> Json | None:
        has_reasoning = self.reasoning and dialect.history_fields
        if not (calls or self.text or has_reasoning):
            return None
        message: Json = {"role": "assistant", "content": "".join(self.text)}
        if has_reasoning:
            message[dialect.history_fields[0]] = "".join(self.reasoning)
        elif self.state.empty_reasoning and "reasoning_content" in dialect.history_fields:
            message["reasoning_content"] = ""
        if dialect.history_fields:
            message |= self.state.block_fields()
        if calls:
            message["tool_calls"] = [self._chat_call(call) for call in calls]
            if dialect.null_content_beside_calls:
                message["content"] = message["content"] or None
        return message

    def _chat_call(self, call: PastCall) -> Json:
        function = {"name": call.name or UNNAMED, "arguments": call.arguments}
        extra = self.state.extra_content.get(call.id)
        extras = {} if extra is None else {"extra_content": extra}
        return {"id": call.sent_id, "type": "function", "function": function, **extras}


class Conversation:
    def __init__(self) -> None:
        self._system: list[str] = []
        self._entries: list[list[Json] | _AssistantStep] = []  # A list is the content of a user message.
        # Backends repeat ids, so each has only the calls of the latest step that used it.
        self._calls_by_id: dict[str, tuple[_AssistantStep, deque[PastCall]]] = {}

    def add_system(self, parts: list[Json]) -> None:
        if self._entries or media_in(parts):
            # Templates refuse a late system message, and moving it would empty the prefix cache.
            self.add_user(parts)
        else:
            self._system.append(text_in(parts))

    def add_user(self, parts: list[Json]) -> None:
        self._entries.append(parts)

    def add_reasoning(self, text: str, encoded_state: str | None) -> None:
        if text or encoded_state:
            step = self._step()
            step.state.add_encoded(encoded_state or "")
            if text:
                step.write(step.reasoning, text)

    def add_answer(self, text: str) -> None:
        step = self._step()
        step.write(step.text, text)

    def add_call(self, call: PastCall) -> None:
        step = self._step()
        step.calls.append(call)
        if call.id not in self._calls_by_id or self._calls_by_id[call.id][0] is not step:
            self._calls_by_id[call.id] = (step, deque())
        self._calls_by_id[call.id][1].append(call)

    def add_result(self, call_id: str | None, parts: list[Json], tool_name: str | None = None) -> None:
        """A result goes straight after the step that made its call, wherever the client put it."""
        if not call_id or call_id not in self._calls_by_id:
            # Backends refuse a tool message that answers no call.
            self.add_user([text_part(f"Output from {tool_name or 'a tool'}:"), *parts])
            return
        step, calls = self._calls_by_id[call_id]
        # Calls that share an id are answered in order, and the last takes any further results.
        call = calls.popleft() if len(calls) > 1 else calls[0]
        call.result = call.result or []
        call.result += parts
        step.has_results = True

    def messages(self, dialect: Dialect) -> list[Json]:
        messages = [{"role": "system", "content": "\n\n".join(self._system)}] if self._system else []
        # Some templates demand alternating roles. Neighbours from the assistant are one message already.
        for role, run in groupby(self._separate_messages(dialect), key=lambda message: message["role"]):
            if role == "user":
                messages.append(_user_message([message["content"] for message in run]))
            else:
                messages += run
        return messages

    def _separate_messages(self, dialect: Dialect) -> Iterator[Json]:
        for entry in self._entries:
            if isinstance(entry, _AssistantStep):
                yield from entry.messages(dialect)
            else:
                yield {"role": "user", "content": entry}

    def _last_step(self) -> _AssistantStep | None:
        last = self._entries[-1] if self._entries else None
        return last if isinstance(last, _AssistantStep) else None

    def _step(self) -> _AssistantStep:
        """The assistant's current step. A result or a user message ends one."""
        step = self._last_step()
        if step is None or step.has_results:
            step = _AssistantStep()
            self._entries.append(step)
        return step


def _user_message(contents: list[list[Json]]) -> Json:
    """Several contents as one message. It is a string where one will do, since every template takes that."""
    parts = [part for content in contents for part in content]
    text = "\n\n".join(filter(None, map(text_in, contents)))
    return {"role": "user", "content": parts if media_in(parts) else text}
