"""Finding the reasoning, the text and the tool calls in a backend's message, whatever shape it gives them."""

from typing import Any

from proxy.core.codec import Json, dumps
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.events import BLOCK_FIELDS, REASONING_FIELDS, ToolCallPart


def reasoning_in(message: Json, source: str | None) -> tuple[str, str | None]:
    """Its reasoning outside think tags, and the field that held it.

    Backends send the same reasoning in several fields, so once a choice has a `source`, blocks in any
    other field are passed over.
    """
    for name in REASONING_FIELDS:
        if (value := message.get(name)) and source not in BLOCK_FIELDS:
            return (value if type(value) is str else text_of(value, name) or _thought_of(value)), name
    for name in (*BLOCK_FIELDS, "content"):
        if type(value := message.get(name)) is list and source in (None, name):
            blocks = value if name != "content" else [part for part in value if is_thinking(part)]
            if text := _thought_of(blocks):
                return text, name
    return "", None


def is_thinking(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")


def text_of(value: Any, name: str) -> str:
    """A string, or the text in a list of parts."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(part, dict) for part in value):
        return "".join(
            part["text"] for part in value if isinstance(part.get("text"), str) and not is_thinking(part)
        )
    raise misshapen(name)


def call_parts(calls: Any, whole: bool) -> list[ToolCallPart]:
    if not isinstance(calls, list):
        raise misshapen("tool_calls")
    parts = []
    for position, call in enumerate(calls):
        function = (call.get("function") or {}) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise misshapen("tool_calls")
        index, arguments = position if whole else call.get("index"), function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments).decode()
        name, call_id = str(function.get("name") or ""), str(call.get("id") or "")
        parts.append(ToolCallPart(index if isinstance(index, int) else None, call_id, name, arguments, call))
    return parts


def misshapen(name: str) -> ApiError:
    return bad_gateway(f"The backend sent a chunk whose `{name}` has the wrong shape.")


def _thought_of(blocks: list[Any]) -> str:
    """An encrypted block has no text. In Mistral's, `thinking` is itself a list of parts."""
    texts = (
        block.get("thinking") or block.get("text") or block.get("summary")
        for block in blocks
        if isinstance(block, dict)
    )
    return "".join(text_of(text, "thinking") for text in texts if text)
