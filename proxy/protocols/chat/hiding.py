"""Hiding the reasoning from a client that asked not to see it."""

from proxy.core.events import BLOCK_FIELDS, REASONING_FIELDS, Chunk, Delta
from proxy.protocols.logprobs import answer_logprobs
from proxy.reasoning.reading.extraction import is_thinking, text_of

_REVEALING = (*REASONING_FIELDS, *BLOCK_FIELDS)


def hide_reasoning(chunk: Chunk) -> bool:
    """Take the reasoning out of a chunk. Returns whether anything is left worth sending."""
    worth_sending = chunk.whole or not chunk.deltas
    for delta in chunk.deltas:
        if edited := _hide_in_message(delta):
            chunk.raw = None
            delta.choice["message" if chunk.whole else "delta"] = delta.message
            if isinstance(delta.choice.get("logprobs"), dict):
                delta.choice["logprobs"]["content"] = answer_logprobs(delta)
            if delta.choice.get("token_ids"):
                delta.choice["token_ids"] = None
        worth_sending = worth_sending or not edited or bool(delta.finish) or any(delta.message.values())
    return worth_sending


def _hide_in_message(delta: Delta) -> bool:
    message, edited = delta.message, False
    content = message.get("content") or ""
    if text_of(content, "content") != delta.text:
        message["content"], edited = delta.text, True  # it held a think block, or what may become one
    elif isinstance(content, list) and any(map(is_thinking, content)):
        others = [part for part in content if not is_thinking(part)]
        is_plain = all(part.get("type") == "text" for part in others)
        message["content"], edited = delta.text if is_plain else others, True
    # LiteLLM repeats the blocks in a container of its own.
    for holder in (message, message.get("provider_specific_fields")):
        if isinstance(holder, dict) and (edited or any(map(holder.get, _REVEALING))):
            edited = True
            for name in _REVEALING:
                holder.pop(name, None)
    return edited
