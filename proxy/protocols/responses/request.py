"""A Responses request, as a chat request."""

from collections.abc import Sequence

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import drop, read_fields
from proxy.dialects.dialect import Dialect
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.responses.conversation import Conversation
from proxy.protocols.responses.fields import ResponseFields, Text
from proxy.protocols.responses.tools import Toolbox
from proxy.reasoning.budget import BUDGET_KEYS

_UNSUPPORTED = {
    "background": "stream the response instead",
    "conversation": "use `previous_response_id`",
    "prompt": "send `instructions` and `input`",
}
_SHARED_WITH_CHAT = frozenset(
    {
        "model",
        "stream",
        "temperature",
        "top_p",
        "presence_penalty",
        "frequency_penalty",
        "reasoning_effort",
        "user",
    }
    | BUDGET_KEYS
)
# These are translated, or mean nothing to chat completions. Any other field is an extension.
_NOT_PASSED = (
    {*ResponseFields.model_fields, *_UNSUPPORTED}
    | {"client_metadata", "context_management", "prompt_cache_options", "prompt_cache_retention"}
    | {"stream_options", "messages", "n"}
) - {"chat_template_kwargs"}


def read_response_request(body: Json) -> ResponseFields:
    fields = read_fields(ResponseFields, body)
    for name, advice in _UNSUPPORTED.items():
        if body.get(name):
            raise bad_request(f"`{name}` is not supported: {advice}.", name, "unsupported_parameter")
    if not (fields.input or fields.previous_response_id or fields.instructions):
        raise bad_request("`input` is required.", "input", "missing_required_parameter")
    return fields


def translate(
    body: Json, fields: ResponseFields, history: Sequence[Json], items: Sequence[Json], dialect: Dialect
) -> tuple[Json, Toolbox]:
    """The chat request for `items` after a stored `history`, and the tools that it offers."""
    toolbox = Toolbox()
    toolbox.add(fields.tools or [], "tools")
    conversation = Conversation(fields.instructions, toolbox)
    for item in history:
        conversation.add(item, "previous_response_id")
    for position, item in enumerate(items):
        conversation.add(item, f"input[{position}]")

    chat = {name: value for name, value in body.items() if value is not None and _passes(name, dialect)}
    chat["messages"] = conversation.messages(next(iter(dialect.history_fields), None))
    chat |= toolbox.chat_fields(fields.tool_choice)
    if "tools" in chat and fields.parallel_tool_calls is not None:
        chat["parallel_tool_calls"] = fields.parallel_tool_calls
    if fields.max_output_tokens:
        drop(chat, "max_completion_tokens")
        chat["max_tokens"] = fields.max_output_tokens
    if fields.reasoning:
        chat["reasoning"] = {"max_tokens": body["reasoning"].get("max_tokens")}
        if fields.reasoning.effort:
            chat["reasoning_effort"] = fields.reasoning.effort
    if fields.text and (response_format := _response_format(fields.text, body["text"])):
        chat["response_format"] = response_format
    if fields.wants_logprobs:
        chat |= {"logprobs": True, "top_logprobs": fields.top_logprobs or 0}
    read_fields(ChatFields, chat)  # a chat field may have come along as an extension
    return chat, toolbox


def _passes(name: str, dialect: Dialect) -> bool:
    if name in _SHARED_WITH_CHAT:
        return True
    return name not in _NOT_PASSED and (dialect.extensions is None or name in dialect.extensions)


def _response_format(text: Text, given: Json) -> Json | None:
    if text.format is None or text.format.type == "text":
        return None
    if text.format.type == "json_object":
        return {"type": "json_object"}
    if text.format.json_schema is None:
        raise bad_request(
            "`text.format.schema` is required.", "text.format.schema", "missing_required_parameter"
        )
    schema = {key: value for key, value in given["format"].items() if key != "type" and value is not None}
    return {"type": "json_schema", "json_schema": {"name": "response", **schema}}
