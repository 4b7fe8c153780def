"""Reads the items of a Responses input into a conversation."""

from collections.abc import Sequence

from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.core.tool_calls import UNNAMED
from proxy.protocols.conversation import Conversation, PastCall, media_in, text_in, text_part
from proxy.protocols.responses.compaction_item import Compaction, read_compaction
from proxy.protocols.responses.content import agent_parts, chat_parts
from proxy.protocols.responses.fields import (
    InputAgentMessage,
    InputCustomCall,
    InputFunctionCall,
    InputMessage,
    InputReasoning,
    InputResult,
    InputSearch,
    ToolList,
)
from proxy.protocols.responses.tools import SEARCH, Toolbox, flat_name

# These record what a hosted tool did in an earlier turn. The tool is dropped, and so are they.
_HOSTED_ITEMS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
)
_BEFORE_A_SUMMARY = "The conversation so far was replaced by this summary. Carry on from it."
CALLS = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")


def check_results_have_calls(history: Sequence[Json], items: Sequence[Json]) -> None:
    """Raises a 400 for a function's result among the validated `items` that answers no call."""
    made = {item.get("call_id") for item in (*history, *items) if item.get("type") in CALLS}
    for position, item in enumerate(items):
        call_id = item.get("type") == "function_call_output" and item.get("call_id")
        if call_id and call_id not in made:
            message = (
                f"`input[{position}]` answers the call `{call_id[:80]}`, which is not in the conversation."
            )
            raise bad_request(message, f"input[{position}].call_id")


class ItemReader:
    """Adds each item to the conversation, and any tools that it brings to the toolbox."""

    def __init__(self, conversation: Conversation, toolbox: Toolbox) -> None:
        self._conversation = conversation
        self._toolbox = toolbox

    def read(self, item: Json, at: str) -> None:
        match kind := item.get("type") or "message":
            case "message":
                self._add_message(read_fields(InputMessage, item, at), at)
            case "agent_message":
                self._add_agent_message(read_fields(InputAgentMessage, item, at), at)
            case "reasoning":
                self._add_reasoning(read_fields(InputReasoning, item, at))
            case "function_call":
                call = read_fields(InputFunctionCall, item, at)
                name = flat_name(call.namespace, call.name or UNNAMED)
                self._add_call(call.call_id, name, call.arguments, call.status)
            case "custom_tool_call":
                custom = read_fields(InputCustomCall, item, at)
                name = flat_name(custom.namespace, custom.name or UNNAMED)
                self._add_call(custom.call_id, name, dumps({"input": custom.input}).decode(), custom.status)
            case "tool_search_call":
                search = read_fields(InputSearch, item, at)
                if search.call_id:
                    arguments = dumps(search.arguments or {})
                    self._add_call(search.call_id, SEARCH, arguments.decode(), search.status)
            case "function_call_output" | "custom_tool_call_output":
                self._add_result(read_fields(InputResult, item, at), at)
            case "tool_search_output":
                self._add_found_tools(item, at)
            case "additional_tools":
                self._toolbox.add(read_fields(ToolList, item, at).tools, f"{at}.tools")
            case "compaction":
                self._add_compaction(read_compaction(item, at), f"{at}.encrypted_content")
            case "compaction_trigger":
                raise bad_request(f"`{at}` is a `{kind}`, which must be the last item.", f"{at}.type")
            case str() if kind in _HOSTED_ITEMS:
                self._toolbox.dropped.add(kind)
            case _:
                raise bad_request(f"`{at}.type` is `{kind}`, which is not a supported item.", f"{at}.type")

    def _add_message(self, message: InputMessage, at: str) -> None:
        parts = chat_parts(message.content, f"{at}.content")
        if message.role == "user":
            self._conversation.add_user(parts)
        elif message.role != "assistant":
            self._conversation.add_system(parts)
        elif media_in(parts):
            raise bad_request(f"`{at}.content` may hold only text in an assistant message.", f"{at}.content")
        else:
            self._conversation.add_answer(text_in(parts, ""))

    def _add_agent_message(self, message: InputAgentMessage, at: str) -> None:
        recipient = f" to {message.recipient}" if message.recipient else ""
        heading = text_part(f"Message from {message.author or 'another agent'}{recipient}:")
        self._conversation.add_user([heading, *agent_parts(message.content, f"{at}.content")])

    def _add_compaction(self, compaction: Compaction, at: str) -> None:
        self._toolbox.add(compaction.tools, f"{at}.tools", loaded=True)
        self._conversation.add_user([text_part(_BEFORE_A_SUMMARY), text_part(compaction.summary)])
        if compaction.last_user_message:
            self._conversation.add_user(chat_parts(compaction.last_user_message, f"{at}.last_user_message"))

    def _add_reasoning(self, item: InputReasoning) -> None:
        # Clients replay the same text in both forms, so only one is used.
        content, summary = (
            "\n".join(part.text for part in form or ()) for form in (item.content, item.summary)
        )
        self._conversation.add_reasoning(content or summary, item.encrypted_content)

    def _add_call(self, call_id: str, name: str, arguments: str, status: str | None) -> None:
        arguments = arguments if arguments.strip() else "{}"
        parses = object_in(arguments) is not None
        if not parses:
            # Backends parse the arguments for their template, and refuse the request if they cannot.
            arguments = dumps({"invalid_arguments": arguments}).decode()
        cut_off = status == "incomplete" or not parses
        self._conversation.add_call(PastCall(call_id, name, arguments, cut_off))

    def _add_result(self, result: InputResult, at: str) -> None:
        parts = chat_parts(result.output, f"{at}.output")
        self._conversation.add_result(result.call_id, parts, result.name)

    def _add_found_tools(self, item: Json, at: str) -> None:
        found = Toolbox()
        tools = read_fields(ToolList, item, at).tools
        for toolbox in (found, self._toolbox):
            toolbox.add(tools, f"{at}.tools", loaded=True)
        if call_id := read_fields(InputSearch, item, at).call_id:
            names = [tool["function"]["name"] for tool in found.chat_fields(None).get("tools", ())]
            text = f"These tools can now be called: {', '.join(names)}" if names else "No tools were found."
            self._conversation.add_result(call_id, [text_part(text)])
