"""A Responses request, as a chat request."""

from collections.abc import Sequence

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.dialects.dialect import Dialect
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.conversation import Conversation, text_part
from proxy.protocols.responses.compaction import is_standing, start_of_view
from proxy.protocols.responses.fields import ResponseFields, Text
from proxy.protocols.responses.history import ItemReader
from proxy.protocols.responses.tools import Toolbox
from proxy.protocols.translation import passed_fields, schema_format, set_cap

_UNSUPPORTED = {
    "background": "stream the response instead",
    "conversation": "use `previous_response_id`",
    "prompt": "send `instructions` and `input`",
}
# These are translated, or mean nothing to chat completions.
_OWN_FIELDS = {
    *ResponseFields.model_fields,
    *_UNSUPPORTED,
    *("client_metadata", "prompt_cache_options", "prompt_cache_retention"),
} - {"chat_template_kwargs", "reasoning_format"}


def read_response_request(body: Json, *, needs_input: bool = True) -> ResponseFields:
    fields = read_fields(ResponseFields, body)
    for name, advice in _UNSUPPORTED.items():
        if body.get(name):
            raise bad_request(f"`{name}` is not supported: {advice}.", name, "unsupported_parameter")
    if needs_input and not (fields.input or fields.previous_response_id or fields.instructions):
        raise bad_request("`input` is required.", "input", "missing_required_parameter")
    return fields


def translate(
    body: Json, fields: ResponseFields, history: Sequence[Json], items: Sequence[Json], dialect: Dialect
) -> tuple[Json, Toolbox]:
    """The chat request for `items` after a stored `history`, and the tools that it offers."""
    toolbox = Toolbox()
    toolbox.add(fields.tools or [], "tools")
    conversation = Conversation()
    if fields.instructions:
        conversation.add_system([text_part(fields.instructions)])
    _read_items(history, items, ItemReader(conversation, toolbox))

    chat = passed_fields(body, _OWN_FIELDS, dialect)
    chat["messages"] = conversation.messages(dialect)
    chat |= toolbox.chat_fields(fields.tool_choice)
    if "tools" in chat and fields.parallel_tool_calls is not None:
        chat["parallel_tool_calls"] = fields.parallel_tool_calls
    if fields.max_output_tokens:
        set_cap(chat, fields.max_output_tokens)
    if fields.reasoning:
        chat["reasoning"] = {"max_tokens": body["reasoning"].get("max_tokens")}
        chat["reasoning"] |= fields.reasoning.model_dump(include={"enabled", "exclude"}, exclude_none=True)
        if fields.reasoning.effort:
            chat["reasoning_effort"] = fields.reasoning.effort
    if fields.text and (response_format := _response_format(fields.text, body["text"])):
        chat["response_format"] = response_format
    if fields.wants_logprobs:
        chat |= {"logprobs": True, "top_logprobs": fields.top_logprobs or 0}
    read_fields(ChatFields, chat)  # A chat field may have come along as an extension.
    return chat, toolbox


def _read_items(history: Sequence[Json], items: Sequence[Json], reader: ItemReader) -> None:
    placed = [(item, "previous_response_id") for item in history]
    placed += [(item, f"input[{position}]") for position, item in enumerate(items)]
    # Items that a compaction erased are stored all the same, so they have to be valid too.
    start, unseen = start_of_view(placed), ItemReader(Conversation(), Toolbox())
    for position, (item, at) in enumerate(placed):
        (reader if position >= start or is_standing(item) else unseen).read(item, at)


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
    return schema_format(schema)
