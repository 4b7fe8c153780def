"""Responses items, as the chat messages that templates accept."""

from dataclasses import dataclass, field

from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.protocols.responses.content import as_content, chat_parts, media_in, text_in
from proxy.protocols.responses.fields import (
    CustomCallItem,
    FunctionCallItem,
    MessageItem,
    ReasoningItem,
    ResultItem,
    SearchItem,
    ToolList,
)
from proxy.protocols.responses.tools import SEARCH, Toolbox, flat_name

# What a hosted tool did in an earlier turn. The tool is dropped, and so is its trace.
_HOSTED_ITEMS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
)


@dataclass(slots=True)
class _Call:
    id: str
    name: str
    arguments: str
    cut_off: bool


@dataclass(slots=True)
class _Turn:
    """Everything that the assistant did at one go, and the results that it got."""

    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    results: list[tuple[str, list[Json]]] = field(default_factory=list)

    def messages(self, reasoning_field: str | None) -> list[Json]:
        answered = {call_id for call_id, _ in self.results}
        # A call that was cut off, and so never run, would make the backend refuse every later turn.
        calls = [_chat_call(call) for call in self.calls if call.id in answered or not call.cut_off]
        assistant: Json = {"role": "assistant", "content": "\n".join(self.text)}
        if self.reasoning and reasoning_field:
            assistant[reasoning_field] = "\n".join(self.reasoning)
        if calls:
            assistant["tool_calls"] = calls
        messages = [assistant] if calls or self.text or reasoning_field in assistant else []
        media = []
        for call_id, parts in self.results:
            messages.append({"role": "tool", "tool_call_id": call_id, "content": text_in(parts)})
            if attached := media_in(parts):
                media += [{"type": "text", "text": f"The result of tool call {call_id} includes:"}, *attached]
        return [*messages, {"role": "user", "content": media}] if media else messages


class Conversation:
    def __init__(self, instructions: str | None, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._system = [instructions] if instructions else []
        self._entries: list[Json | _Turn] = []
        self._turn_of: dict[str, _Turn] = {}

    def add(self, item: Json, at: str) -> None:
        match kind := item.get("type") or "message":
            case "message":
                self._add_message(read_fields(MessageItem, item, at), at)
            case "reasoning":
                thought = read_fields(ReasoningItem, item, at)
                forms = (
                    "\n".join(part.text for part in parts or ())
                    for parts in (thought.content, thought.summary)
                )
                if text := next(filter(None, forms), None):
                    self._turn().reasoning.append(text)
            case "function_call":
                call = read_fields(FunctionCallItem, item, at)
                self._add_call(
                    call.call_id, flat_name(call.namespace, call.name), call.arguments, call.status
                )
            case "custom_tool_call":
                custom = read_fields(CustomCallItem, item, at)
                arguments = dumps({"input": custom.input}).decode()
                self._add_call(
                    custom.call_id, flat_name(custom.namespace, custom.name), arguments, custom.status
                )
            case "tool_search_call":
                search = read_fields(SearchItem, item, at)
                if search.call_id:
                    self._add_call(
                        search.call_id, SEARCH, dumps(search.arguments or {}).decode(), search.status
                    )
            case "function_call_output" | "custom_tool_call_output":
                result = read_fields(ResultItem, item, at)
                self._add_result(result.call_id, chat_parts(result.output, f"{at}.output"))
            case "tool_search_output":
                self._add_found_tools(item, at)
            case "additional_tools":
                self._toolbox.add(read_fields(ToolList, item, at).tools, f"{at}.tools")
            case str() if kind in _HOSTED_ITEMS:
                self._toolbox.dropped.add(kind)
            case _:
                raise bad_request(f"`{at}.type` is `{kind}`, which is not a supported item.", f"{at}.type")

    def messages(self, reasoning_field: str | None) -> list[Json]:
        messages: list[Json] = (
            [{"role": "system", "content": "\n\n".join(self._system)}] if self._system else []
        )
        for entry in self._entries:
            messages += entry.messages(reasoning_field) if isinstance(entry, _Turn) else [entry]
        return messages

    def _add_message(self, message: MessageItem, at: str) -> None:
        parts = chat_parts(message.content, f"{at}.content")
        if message.role == "assistant":
            if media_in(parts):
                raise bad_request(
                    f"`{at}.content` may hold only text in an assistant message.", f"{at}.content"
                )
            self._turn().text.append(text_in(parts, ""))
        elif message.role != "user" and not self._entries and not media_in(parts):
            self._system.append(text_in(parts))
        else:
            # Templates refuse a late system message, and moving it would empty the prefix cache.
            self._entries.append({"role": "user", "content": as_content(parts)})

    def _add_call(self, call_id: str, name: str, arguments: str, status: str | None) -> None:
        arguments = arguments.strip() and arguments
        cut_off = status == "incomplete" or object_in(arguments or "{}") is None
        turn = self._turn_of[call_id] = self._turn()
        turn.calls.append(_Call(call_id, name, arguments or "{}", cut_off))

    def _add_result(self, call_id: str, parts: list[Json]) -> None:
        turn = self._turn_of.get(call_id)
        if turn is None:
            last = self._entries[-1] if self._entries else None
            turn = last if isinstance(last, _Turn) else self._turn()
        turn.results.append((call_id, parts))

    def _add_found_tools(self, item: Json, at: str) -> None:
        found = Toolbox()
        tools = read_fields(ToolList, item, at).tools
        for toolbox in (found, self._toolbox):
            toolbox.add(tools, f"{at}.tools", loaded=True)
        if call_id := read_fields(SearchItem, item, at).call_id:
            names = [tool["function"]["name"] for tool in found.chat_fields(None).get("tools", ())]
            text = f"These tools can now be called: {', '.join(names)}" if names else "No tools were found."
            self._add_result(call_id, [{"type": "text", "text": text}])

    def _turn(self) -> _Turn:
        """The assistant's current turn. A result ends one."""
        last = self._entries[-1] if self._entries else None
        if not isinstance(last, _Turn) or last.results:
            last = _Turn()
            self._entries.append(last)
        return last


def _chat_call(call: _Call) -> Json:
    # Backends parse the arguments for their template, and refuse the request if they cannot.
    parses = not call.cut_off or object_in(call.arguments) is not None
    arguments = call.arguments if parses else dumps({"invalid_arguments": call.arguments}).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
