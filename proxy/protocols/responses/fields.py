"""The shapes of a Responses request, as far as thinkgate reads them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from proxy.core.codec import Json
from proxy.core.fields import Fields, ListOf
from proxy.protocols.shapes import NonEmpty, ReasoningFields, Typed


def _as_user_message(value: Any) -> Any:
    return [{"type": "message", "role": "user", "content": value}] if isinstance(value, str) else value


def _as_text_part(value: Any) -> Any:
    return [{"type": "input_text", "text": value}] if isinstance(value, str) else value


def _as_typed_choice(value: Any) -> Any:
    if isinstance(value, str) and value not in ("auto", "none", "required"):
        raise ValueError("should be auto, none, required or an object")
    return {"type": value} if isinstance(value, str) else value


Content = Annotated[ListOf[Json], BeforeValidator(_as_text_part)]


class Named(Typed):
    name: str | None = None
    namespace: str | None = None


class ToolChoice(Named):
    mode: Literal["auto", "none", "required"] = "auto"
    tools: ListOf[Named] = Field(default_factory=list)


class TextFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    json_schema: Json | None = Field(None, alias="schema")


class Text(Fields):
    format: TextFormat | None = None
    verbosity: str | None = None


class ContextManagement(Fields):
    type: Literal["compaction"]
    compact_threshold: PositiveInt | None = None


class Routed(Fields):
    """What is read even from a request that is only relayed."""

    model: str
    stream: bool | None = None
    max_output_tokens: PositiveInt | None = None


class ResponseFields(Routed, ReasoningFields):
    input: Annotated[ListOf[Json], BeforeValidator(_as_user_message)] | None = None
    instructions: str | None = None
    store: bool | None = None
    previous_response_id: str | None = None
    tools: ListOf[Json] | None = None
    tool_choice: Annotated[ToolChoice | None, BeforeValidator(_as_typed_choice)] = None
    parallel_tool_calls: bool | None = None
    text: Text | None = None
    include: ListOf[str] | None = None
    top_logprobs: Annotated[int, Field(ge=0)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    max_tool_calls: int | None = None
    truncation: Literal["auto", "disabled"] | None = None
    background: bool | None = None
    metadata: Json | None = None
    service_tier: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    chat_template_kwargs: Json | None = None
    context_management: ListOf[ContextManagement] | None = None

    @property
    def compact_threshold(self) -> int | None:
        return min(
            filter(None, (each.compact_threshold for each in self.context_management or ())), default=None
        )

    @property
    def wants_logprobs(self) -> bool:
        return bool(self.top_logprobs) or "message.output_text.logprobs" in (self.include or ())


class Tool(Fields):
    name: NonEmpty
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: Json | None = None
    defer_loading: bool | None = None


class ToolSearch(Fields):
    execution: str | None = None
    description: str | None = None
    parameters: Json | None = None


class ToolList(Fields):
    tools: ListOf[Json]


class Namespace(Tool, ToolList):
    pass


class InputMessage(Fields):
    role: Literal["user", "assistant", "system", "developer"]
    content: Content


class TextPart(Fields):
    text: str


class RefusalPart(Fields):
    refusal: str


class ImagePart(Fields):
    image_url: str
    detail: str | None = None


class FilePart(Fields):
    file_data: str
    filename: str | None = None


class AudioPart(Fields):
    input_audio: Json


class VideoPart(Fields):
    video_url: str


class InputReasoning(Fields):
    summary: ListOf[TextPart] | None = None
    content: ListOf[TextPart] | None = None
    encrypted_content: str | None = None


class InputCall(Fields):
    call_id: str
    name: str | None = None
    namespace: str | None = None
    status: str | None = None


class InputFunctionCall(InputCall):
    arguments: str


class InputCustomCall(InputCall):
    input: str


class InputSearch(Fields):
    call_id: str | None = None  # A search that a server ran has none.
    arguments: Any = None
    status: str | None = None


class InputResult(Fields):
    call_id: str | None = None  # Codex leaves it out when a tool speaks unasked.
    name: str | None = None
    output: Content


class InputAgentMessage(Fields):
    author: str | None = None
    recipient: str | None = None
    content: Content


class EncryptedPart(Fields):
    encrypted_content: str


class Reference(Fields):
    id: str
