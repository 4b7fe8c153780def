"""The fields of Ollama's requests that thinkgate reads."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from proxy.core.codec import Json
from proxy.core.fields import Fields, ListOf, Object, read_fields
from proxy.protocols.shapes import NonEmpty, ReasoningFields
from proxy.reasoning.planning.budget import UNLIMITED, BudgetPolicy
from proxy.reasoning.planning.options import LARGEST_BUDGET

# With one of these, the client has made the prompt itself, so no second call could go on from it.
OWN_PROMPT_FIELDS = ("raw", "suffix", "template", "context")
RENDER_ONLY = "_debug_render_only"

# Every root field of Ollama's that has a meaning here, or must not reach another kind of backend.
ROOT_FIELDS = frozenset(
    {
        *("model", "name", "messages", "prompt", "system", "images", "tools", "format", "options", "stream"),
        *("think", "keep_alive", "truncate", "shift", "logprobs", "top_logprobs", "input", "dimensions"),
        *(*OWN_PROMPT_FIELDS, RENDER_ONLY),
    }
)
MESSAGE_FIELDS = frozenset(
    {"role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id"}
)

_ZERO_DURATION = re.compile(r"[-+]?([0.]+[a-zµμ]*)+")


def _think(value: Any) -> Any:
    is_budget = type(value) is int and UNLIMITED <= value <= LARGEST_BUDGET
    if not (is_budget or value is None or type(value) in (bool, str)):
        raise ValueError(
            f"it must be true, false, an effort, or a number of tokens from -1 to {LARGEST_BUDGET}"
        )
    return value


def _format(value: Any) -> Any:
    if value and value != "json" and not isinstance(value, dict):
        raise ValueError('it must be "json" or a JSON schema')
    return value or None


class Options(Fields):
    num_predict: Annotated[float, Field(allow_inf_nan=False, le=2**53)] | None = None


class RequestFields(ReasoningFields):
    model: NonEmpty
    stream: bool | None = None
    think: Annotated[bool | int | str | None, BeforeValidator(_think)] = None
    format: Annotated[str | Object | None, BeforeValidator(_format)] = None
    options: Options | None = None


class ChatRequestFields(RequestFields):
    messages: ListOf[Object] | None = None
    tools: ListOf[Object] | None = None


class GenerateRequestFields(RequestFields):
    prompt: str | None = None
    system: str | None = None
    images: ListOf[str] | None = None


class Named(Fields):
    model: NonEmpty


def spelt_plainly(fields: Json, names: Set[str] = ROOT_FIELDS) -> Json:
    """Ollama reads a name in any letter case and takes the last. Each of `names` gets its one spelling."""
    if fields.keys() <= names:
        return fields
    plain: Json = {}
    for given, value in fields.items():
        name = given.casefold() if given.casefold() in names else given
        if value is not None or name not in plain:
            plain[name] = value
    return plain


def model_in(body: Json) -> str:
    """`name` is the older word for `model`."""
    return read_fields(Named, {"model": body.get("model") or body.get("name") or ""}).model


@dataclass(frozen=True, slots=True)
class OllamaRequest:
    """A request to /api/chat or /api/generate."""

    body: Json
    fields: RequestFields
    is_generate: bool
    messages: list[Json]  # in Ollama's shape; none if the request only loads or unloads the model
    tools: list[Json]

    @property
    def streams(self) -> bool:
        return self.fields.stream is not False

    @property
    def cap(self) -> int | None:
        cap = int(self.fields.options.num_predict or 0) if self.fields.options else 0
        return cap if cap > 0 else None

    @property
    def effort(self) -> str | None:
        return self.fields.think if isinstance(self.fields.think, str) else None

    @property
    def own_prompt_field(self) -> str | None:
        return next(filter(self.body.get, OWN_PROMPT_FIELDS), None) if self.is_generate else None

    @property
    def unloads(self) -> bool:
        keep_alive = self.body.get("keep_alive")
        if isinstance(keep_alive, str):
            return len(keep_alive) < 16 and _ZERO_DURATION.fullmatch(keep_alive) is not None
        return keep_alive == 0

    def under(self, policy: BudgetPolicy) -> BudgetPolicy:
        """The policy with the budget that `think` gives, which outranks the header and the suffix."""
        think = self.fields.think
        if think is False:
            return policy.choosing("off", "think")
        if type(think) is int:
            return policy.choosing("unlimited" if think == UNLIMITED else str(think), "think")
        return policy


def read_chat(body: Json) -> OllamaRequest:
    fields = read_fields(ChatRequestFields, body := _tidied(body))
    messages = [spelt_plainly(message, MESSAGE_FIELDS) for message in fields.messages or ()]
    return OllamaRequest(body, fields, False, messages, fields.tools or [])


def read_generate(body: Json) -> OllamaRequest:
    fields = read_fields(GenerateRequestFields, body := _tidied(body))
    system = [{"role": "system", "content": fields.system}] if fields.system else []
    user = {"role": "user", "content": fields.prompt, **({"images": fields.images} if fields.images else {})}
    return OllamaRequest(body, fields, True, [*system, user] if fields.prompt else [], [])


def _tidied(body: Json) -> Json:
    body = dict(spelt_plainly(body))
    if not body.get("format"):  # even an empty one would make Ollama generate twice
        body.pop("format", None)
    for name in ("suffix", "template", "context", "system"):
        if body.get(name) is False:  # it counts as absent, and Ollama would refuse it
            del body[name]
    if not body.get("model") and body.get("name"):
        body["model"] = body["name"]
    return body
