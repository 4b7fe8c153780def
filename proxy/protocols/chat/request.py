"""The fields of a chat request that thinkgate reads."""

from pydantic import PositiveInt

from proxy.core.fields import Fields, ListOf, Object
from proxy.protocols.shapes import ReasoningFields


class StreamOptions(Fields):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class ChatFields(ReasoningFields):
    model: str
    messages: ListOf[Object]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: PositiveInt | None = None
    max_tokens: int | None = None  # llama.cpp and Ollama take -1
    max_completion_tokens: int | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: Object | None = None

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)
