"""A request in Ollama's API as a chat request, for any other kind of backend."""

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.dialects.dialect import Dialect
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.ollama.fields import ROOT_FIELDS, OllamaRequest
from proxy.protocols.ollama.history import chat_messages
from proxy.protocols.translation import message_fields, passed_fields, schema_format, set_cap

# The rest, such as `num_ctx` and `num_gpu`, are about loading a model, or are samplers of Ollama's alone.
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "seed")
_RANDOM_SEED = -1


def translate(request: OllamaRequest, model: str, dialect: Dialect) -> Json:
    """`model` is the backend's name for it. A `think` that is no word is left to the policy."""
    if name := request.own_prompt_field:
        message = f"`{name}` needs an Ollama upstream, and this model is served by another kind."
        raise bad_request(message, name, "unsupported_parameter")
    extensions = {name: value for name, value in request.body.items() if name not in ROOT_FIELDS}
    chat = passed_fields(extensions | _sampling(request, dialect), frozenset(), dialect)
    messages = chat_messages(request.messages, dialect)
    if not messages:
        raise bad_request("`messages` must hold at least one message with content.", "messages")
    chat |= {"model": model, **message_fields(messages, dialect)}
    # Only a stream shows when the first token came, which the reply's durations depend on.
    chat["stream"] = request.streams or not dialect.streams_lack_usage
    if request.tools:
        chat["tools"] = [tool | {"type": tool.get("type") or "function"} for tool in request.tools]
    if request.body.get("logprobs"):
        chat |= {name: request.body[name] for name in ("logprobs", "top_logprobs") if request.body.get(name)}
    if request.cap:
        set_cap(chat, request.cap)
    chat |= output_fields(request)
    read_fields(ChatFields, chat)  # A chat field may have come along as an extension.
    return chat


def output_fields(request: OllamaRequest) -> Json:
    """The cap, the effort and the format, in the words of chat completions."""
    fields: Json = {"max_tokens": request.cap, "reasoning_effort": request.effort}
    if schema := request.fields.format:
        is_any = schema == "json"
        fields["response_format"] = {"type": "json_object"} if is_any else schema_format({"schema": schema})
    return {name: value for name, value in fields.items() if value}


def _sampling(request: OllamaRequest, dialect: Dialect) -> Json:
    options = request.body.get("options") or {}
    sampling = {name: options.get(name) for name in _SAMPLING}
    if sampling["seed"] == _RANDOM_SEED:
        del sampling["seed"]
    sampling |= {
        "stop": options.get("stop") or None,
        dialect.repeat_penalty_field: options.get("repeat_penalty"),
    }
    return {name: value for name, value in sampling.items() if value is not None}
