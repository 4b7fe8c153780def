"""The shapes of a Messages request, as far as thinkgate reads them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from proxy.core.codec import Json
from proxy.core.fields import Fields, ListOf, Object
from proxy.protocols.shapes import NonEmpty, ReasoningFields


def _as_text_block(value: Any) -> Any:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


Blocks = Annotated[ListOf[Json], BeforeValidator(_as_text_block)]


class OutputFormat(Fields):
    type: Literal["json_schema"]
    json_schema: Object = Field(alias="schema")


class OutputConfig(Fields):
    effort: str | None = None
    format: OutputFormat | None = None


class Message(Fields):
    role: Literal["user", "assistant", "system"]
    content: Blocks
    output_config: OutputConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_hold_only_settings(cls, given: Any) -> Any:
        is_setting = isinstance(given, dict) and given.get("role") == "system" and "output_config" in given
        return given | {"content": given.get("content") or []} if is_setting else given


class TextBlock(Fields):
    type: Literal["text"]
    text: str


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: int | None = None


class ToolUseChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class RoutedMessage(Fields):
    """What is read even from a request that is only relayed."""

    model: str


class PromptFields(RoutedMessage, ReasoningFields):
    """A request to count tokens, which is a request for a message without its cap."""

    messages: ListOf[Message]
    stream: bool | None = None
    system: Annotated[ListOf[TextBlock], BeforeValidator(_as_text_block)] | None = None
    tools: ListOf[Json] | None = None
    tool_choice: ToolUseChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None  # This is the older place of `output_config.format`.
    stop_sequences: ListOf[str] | None = None
    temperature: float | None = None
    top_p: float | None = None


class MessageFields(PromptFields):
    max_tokens: NonNegativeInt


class ToolDefinition(Fields):
    name: NonEmpty
    input_schema: Object
    description: str | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class ThinkingBlock(Fields):
    thinking: str
    signature: str | None = None


class ToolUseBlock(Fields):
    id: NonEmpty
    name: str | None = None
    input: Object


class ToolResultBlock(Fields):
    tool_use_id: NonEmpty
    content: Blocks | None = None
    is_error: bool | None = None
    status: str | None = None


class ToolReferenceBlock(Fields):
    tool_name: str


class AddedTool(Fields):
    """A tool that is named, or else defined on the spot."""

    name: str | None = None
    definition: Object | None = None


class ToolAdditionBlock(Fields):
    tool: AddedTool


class MediaBlock(Fields):
    """An image or a document."""

    source: Object
    title: str | None = None
    context: str | None = None


class InlineSource(Fields):
    media_type: str
    data: str


class TextSource(Fields):
    data: str


class UrlSource(Fields):
    url: str


class BlocksSource(Fields):
    content: Blocks


class SearchResultBlock(Fields):
    content: ListOf[TextBlock]
    title: str | None = None
    source: str | None = None
