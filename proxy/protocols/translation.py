"""What every translation to a chat request does with root fields and tools."""

from collections.abc import Set

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.budget import BUDGET_KEYS
from proxy.reasoning.planning.switches import switches_in

# Every backend takes these, or else the planner reads them and takes them out.
_ALWAYS_PASSED = BUDGET_KEYS | {
    "max_thinking_seconds",
    "model",
    "stream",
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "reasoning_effort",
    "user",
}
# These would change the shape of the backend's reply, which the translation depends on.
_NEVER_PASSED = frozenset({"stream_options", "messages", "n"})
_NO_PARAMETERS = {"type": "object", "properties": {}}


def passed_fields(body: Json, own_fields: Set[str], dialect: Dialect) -> Json:
    """The root fields that reach the backend as they came.

    `own_fields` belong to the client's protocol. Any other field is an extension, such as `top_k`,
    and passes if the dialect takes it.
    """

    def passes(name: str) -> bool:
        is_extension = name not in own_fields and name not in _NEVER_PASSED
        is_taken = dialect.extensions is None or name in dialect.extensions
        return name in _ALWAYS_PASSED or (is_extension and is_taken)

    passed = {name: value for name, value in body.items() if value is not None and passes(name)}
    # The planner respells a switch, so it passes even where the backend would not take it.
    for path, value in switches_in(body):
        if path.partition(".")[0] not in passed:
            put(passed, path, value)
    return passed


def message_fields(messages: list[Json], dialect: Dialect) -> Json:
    """`messages`, and the fields that make a backend continue a final assistant turn."""
    if messages[-1]["role"] != "assistant":
        return {"messages": messages}
    if not dialect.can_continue:
        raise bad_request(
            "`messages` ends with an assistant turn, which this backend cannot continue.", "messages"
        )
    return {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}


def set_cap(chat: Json, cap: int) -> None:
    """Make this the only cap on output, even if the client sent chat's own as an extension."""
    for name in ("max_completion_tokens", "n_predict"):
        chat.pop(name, None)
    chat["max_tokens"] = cap


def function_tool(
    name: str, description: str | None, parameters: Json | None, strict: bool | None = None
) -> Json:
    function = {
        "name": name,
        **({"description": description} if description else {}),
        "parameters": parameters or _NO_PARAMETERS,
        **({} if strict is None else {"strict": strict}),
    }
    return {"type": "function", "function": function}


def forced_function(name: str) -> Json:
    """The `tool_choice` that makes the model call this function."""
    return {"type": "function", "function": {"name": name}}


def schema_format(options: Json) -> Json:
    """The `response_format` for a JSON schema. Chat completions wants each schema to have a name."""
    return {"type": "json_schema", "json_schema": {"name": "response", **options}}
