"""A Messages request, as a chat request."""

import re
from dataclasses import dataclass

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import get, read_fields
from proxy.dialects.dialect import Dialect
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.conversation import Conversation, text_part
from proxy.protocols.messages.errors import ThreadRefusal
from proxy.protocols.messages.fields import MessageFields, OutputConfig, PromptFields
from proxy.protocols.messages.history import MessageReader
from proxy.protocols.messages.tools import ToolCatalogue
from proxy.protocols.translation import message_fields, passed_fields, schema_format, set_cap

_UNSUPPORTED = {
    "mcp_servers": "let the client connect to them, and send their tools",
    "container": "thinkgate runs no code",
    "compaction": "ask the model for a summary in a message of your own",
}
# These are translated, or mean nothing to chat completions.
_OWN_FIELDS = {
    *MessageFields.model_fields,
    *_UNSUPPORTED,
    *("cache_control", "metadata", "context_management", "service_tier", "speed", "inference_geo"),
    "diagnostics",
} - {"reasoning_format"}
_THINKING = {"enabled": True, "disabled": False, "between_tools": False}
# Claude Code's line differs from one conversation to the next, and would empty the prefix cache.
_BILLING_LINE = re.compile(r"^x-anthropic-billing-header:.*\n?", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Translation:
    chat: Json
    effort: str | None  # It only picks a configured budget. A backend might refuse it, so `chat` lacks it.
    thinking: bool | None  # The planner switches it on or off. `adaptive` is neither.
    dropped_tools: list[str]


def read_message_request(body: Json) -> MessageFields:
    _refuse_unsupported(body)
    return read_fields(MessageFields, body)


def read_count_request(body: Json) -> PromptFields:
    _refuse_unsupported(body)
    return read_fields(PromptFields, body)


def translate(body: Json, fields: PromptFields, dialect: Dialect) -> Translation:
    """The chat request for a message. For a count it is the same, with no cap and no stream."""
    tools = ToolCatalogue()
    for position, tool in enumerate(fields.tools or ()):
        tools.define(tool, f"tools[{position}]")

    chat = passed_fields(body, _OWN_FIELDS, dialect)
    chat |= _conversation_fields(fields, tools, dialect)
    chat |= tools.chat_fields(fields.tool_choice)
    if isinstance(fields, MessageFields):
        set_cap(chat, fields.max_tokens or 1)  # Some backends take 0 for no cap at all.
    else:
        chat.pop("stream", None)
    if fields.stop_sequences:
        chat["stop"] = fields.stop_sequences
    config = fields.output_config or OutputConfig()
    if output_format := config.format or fields.output_format:
        chat["response_format"] = schema_format({"schema": output_format.json_schema})

    thinking = fields.thinking
    is_on = _THINKING.get(thinking.type) if thinking else None
    chat.pop("thinking", None)
    if thinking and thinking.budget_tokens is not None and is_on is not False:
        chat["thinking"] = {"budget_tokens": thinking.budget_tokens}
    read_fields(ChatFields, chat)  # A chat field may have come along as an extension.
    return Translation(chat, latest_effort(body), is_on, sorted(tools.dropped))


def latest_effort(body: Json) -> str | None:
    """A system message may change it for the rest of the conversation. `body` need not be valid."""
    messages = body["messages"] if isinstance(body.get("messages"), list) else []
    holders = (
        each for each in (*reversed(messages), body) if isinstance(each, dict) and "output_config" in each
    )
    efforts = (get(each, "output_config.effort") for each in holders)
    return next((effort for effort in efforts if effort and isinstance(effort, str)), None)


def _refuse_unsupported(body: Json) -> None:
    if body.get("thread") is not None:
        raise ThreadRefusal()
    for name, advice in _UNSUPPORTED.items():
        if body.get(name) not in (None, False, [], ""):
            raise bad_request(f"`{name}` is not supported: {advice}.", name, "unsupported_parameter")


def _conversation_fields(fields: PromptFields, tools: ToolCatalogue, dialect: Dialect) -> Json:
    conversation = Conversation()
    for block in fields.system or ():
        if text := _BILLING_LINE.sub("", block.text):
            conversation.add_system([text_part(text)])
    reader = MessageReader(conversation, tools, dialect.takes_pdf)
    for position, message in enumerate(fields.messages):
        reader.read(message, f"messages[{position}]")
    messages = conversation.messages(dialect)
    if not (fields.messages and messages):
        raise bad_request("`messages` must hold at least one message with content.", "messages")
    return message_fields(messages, dialect)
