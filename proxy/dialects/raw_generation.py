"""A second call that keeps its `response_format` where Ollama's chat would drop it.

For a model with one of Ollama's built-in parsers, chat applies the format only once the same call has
reasoned, which a second call never does. A raw generation from the same prompt applies it at once.
"""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.fields import count_at, get
from proxy.dialects.ollama_lines import NDJSON, LineDecoder
from proxy.dialects.wire import Wire

_PATH = "/api/generate"
_SAME_NAME = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_CHATS_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}  # there they override the model's own


def can_be_raw(request: Json) -> bool:
    """A raw generation takes only text, and under a format it could call no tool."""
    messages = request["messages"]
    contents = [message.get("content") for message in messages]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    is_text = all(isinstance(part, dict) and part.get("type") == "text" for part in parts)
    may_call = request.get("tools") and request.get("tool_choice") != "none"
    return is_text and not may_call and not any(message.get("images") for message in messages)


def raw_wire(fields_of: Callable[[Json], Json], decoder: type[LineDecoder]) -> Wire:
    """It takes a chat request with its rendered `prompt`. `fields_of` gives the rest in Ollama's words."""

    def encode(request: Json) -> tuple[str, Json]:
        return _PATH, fields_of(request) | {"prompt": request["prompt"], "raw": True, "think": False}

    return Wire(_PATH, NDJSON, encode, decoder)


def _as_chat_completions_would(request: Json) -> Json:
    options: Json = _CHATS_DEFAULTS | {
        name: request[name] for name in _SAME_NAME if request.get(name) is not None
    }
    if cap := count_at(request, "max_tokens"):
        options["num_predict"] = cap
    if stop := request.get("stop"):
        options["stop"] = [stop] if isinstance(stop, str) else stop
    schema = get(request, "response_format.json_schema.schema")
    return {"model": request["model"], "format": schema or "json", "options": options}


RAW_WIRE = raw_wire(_as_chat_completions_would, LineDecoder)
