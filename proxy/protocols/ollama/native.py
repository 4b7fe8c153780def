"""On an Ollama upstream, the request stays in Ollama's own API.

The pipeline plans a chat request that holds only what a budget depends on. The wire then makes each
call from the client's own body, with the plan's changes put back in Ollama's words. So unknown fields
survive, and one that only chat completions knows, such as `n`, cannot mislead the plan.
"""

from collections.abc import Set
from dataclasses import dataclass, replace

from proxy.core.codec import Json
from proxy.core.fields import count_at, put
from proxy.dialects.dialect import Dialect
from proxy.dialects.ollama_lines import NDJSON, KeepingDecoder
from proxy.dialects.raw_generation import raw_wire
from proxy.dialects.wire import Wire
from proxy.protocols.ollama.fields import OWN_PROMPT_FIELDS, RENDER_ONLY, OllamaRequest
from proxy.protocols.ollama.translation import output_fields
from proxy.reasoning.planning.budget import BUDGET_KEYS, TIME_LIMIT
from proxy.reasoning.planning.switches import SWITCH_KEYS

CHAT, GENERATE = "/api/chat", "/api/generate"

_THINKGATES_OWN = BUDGET_KEYS | {TIME_LIMIT, "think"}
_PLANNED = (_THINKGATES_OWN | SWITCH_KEYS) - {"think"}
# What a prompt is made of. Chat and generate each ignore the other's, so none may cross between them.
_PROMPT_FIELDS = frozenset({"messages", "tools", "prompt", "system", "images", *OWN_PROMPT_FIELDS})
_NOT_FOR_PROBES = ("stop", "num_predict")
_AN_IMAGE = {"type": "image_url"}


def as_chat(request: OllamaRequest, model: str) -> Json:
    """The chat request to plan. `model` is the backend's name for it."""
    chat = {name: value for name, value in request.body.items() if name in _PLANNED}
    chat |= {"model": model, "messages": list(map(_measurable, request.messages)), "stream": request.streams}
    if request.tools:
        chat["tools"] = request.tools
    if type(request.fields.think) is bool:
        chat["think"] = request.fields.think
    return chat | output_fields(request)


def in_own_api(dialect: Dialect, request: OllamaRequest) -> Dialect:
    """Ollama's dialect, as it is on its own routes, with the wire for this one request."""
    assert dialect.render
    encoder = _Encoder(_for_ollama(request.body), request.messages, request.is_generate, bool(request.effort))
    probing = _Encoder(_for_probes(request.body), [], False, bool(request.effort))
    for_probes = Wire(CHAT, NDJSON, probing.encode, KeepingDecoder)
    return replace(
        dialect,
        wire=replace(for_probes, encode=encoder.encode, for_probes=for_probes),
        render=replace(dialect.render, path=CHAT),
        raw_wire=raw_wire(encoder.raw_fields, KeepingDecoder),
        thinking_switch="think",
        overriding_switch=None,
        history_fields=("thinking",),
        budget_fields=(),
    )


def generating_nothing(request: OllamaRequest, model: str, effort_budgets: Set[str]) -> Json:
    """The body that only loads a model, unloads it, or renders a prompt."""
    body = _for_ollama(request.body) | {"model": model}
    # Ollama checks `think` even when it only loads, and may refuse a word that is a budget here.
    is_needless = request.effort in effort_budgets and not request.messages
    if type(request.fields.think) in (bool, str) and not is_needless:
        body["think"] = request.fields.think
    if request.messages:
        # A version that cannot render would generate, with nobody watching.
        put(body, "options.num_predict", 1)
        body["stream"] = False
    return body


@dataclass(frozen=True, slots=True)
class _Encoder:
    body: Json
    messages: list[Json]  # the client's own
    is_generate: bool
    sends_effort: bool  # the client's `think` is a word

    def encode(self, chat: Json) -> tuple[str, Json]:
        body = self.body | {"model": chat["model"]}
        if (streams := bool(chat.get("stream"))) != (body.get("stream") is not False):
            body["stream"] = streams
        if cap := count_at(chat, "max_tokens"):
            put(body, "options.num_predict", cap)
        if RENDER_ONLY in chat:
            body[RENDER_ONLY] = chat[RENDER_ONLY]
        # An effort that the plan has dropped leaves thinking to Ollama, which knows if the model can.
        effort = chat.get("reasoning_effort") if self.sends_effort else None
        if (think := chat.get("think", effort)) is not None:
            body["think"] = think

        added = chat["messages"][len(self.messages) :]
        if self.is_generate and not added:
            return GENERATE, body
        if self.is_generate:  # only chat can hand the model its thought
            body = _without_prompt(body)
        return CHAT, body | {"messages": [*self.messages, *added]}

    def raw_fields(self, chat: Json) -> Json:
        return _without_prompt(self.encode(chat)[1])


def _without_prompt(body: Json) -> Json:
    return {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}


def _for_ollama(body: Json) -> Json:
    return {name: value for name, value in body.items() if name not in _THINKGATES_OWN}


def _for_probes(body: Json) -> Json:
    """A probe with another `num_ctx` would make Ollama load the model again."""
    options = {
        name: value for name, value in (body.get("options") or {}).items() if name not in _NOT_FOR_PROBES
    }
    return {"options": options} | ({"keep_alive": body["keep_alive"]} if "keep_alive" in body else {})


def _measurable(message: Json) -> Json:
    """The message as the plan sees it. An image's bytes would be taken for a very long text."""
    images = message.get("images")
    return message | {"images": [_AN_IMAGE] * len(images)} if isinstance(images, list) else message
