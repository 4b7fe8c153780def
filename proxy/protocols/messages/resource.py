"""The Message object, apart from its content."""

from proxy.core.codec import Json
from proxy.core.fields import count_at
from proxy.protocols.messages.ids import new_id


def new_message(model: str) -> Json:
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        **stop_fields(None),
        "usage": message_usage({}),
    }


def stop_fields(reason: str | None, sequence: str | None = None) -> Json:
    return {"stop_reason": reason, "stop_sequence": sequence, "stop_details": None, "container": None}


def message_usage(chat: Json) -> Json:
    """The usage for a chat usage. Clients add the cached tokens to `input_tokens`, so it leaves them out."""
    prompt = count_at(chat, "prompt_tokens") or 0
    cached = min(prompt, count_at(chat, "prompt_tokens_details.cached_tokens") or 0)
    thinking = count_at(chat, "completion_tokens_details.reasoning_tokens") or 0
    return {
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": count_at(chat, "completion_tokens") or 0,
        "output_tokens_details": {"thinking_tokens": thinking},
        **dict.fromkeys(("cache_creation", "server_tool_use", "service_tier", "inference_geo")),
    }
