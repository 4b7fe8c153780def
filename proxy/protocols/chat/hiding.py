"""`include_reasoning: false`."""

from proxy.core.events import REASONING_FIELDS, Chunk
from proxy.protocols.logprobs import answer_logprobs

_REVEALING = (*REASONING_FIELDS, "reasoning_details")


def hide_reasoning(chunk: Chunk) -> bool:
    """Take the reasoning out of a chunk. Returns whether anything is left worth sending."""
    worth_sending = chunk.whole or not chunk.deltas
    for delta in chunk.deltas:
        message = delta.message
        content = message.get("content") or ""
        inline = isinstance(content, str) and content != delta.text
        edited = inline or any(message.get(name) for name in _REVEALING)
        if edited:
            chunk.raw = None
            for name in _REVEALING:
                message.pop(name, None)
            if inline:
                message["content"] = delta.text
                delta.choice["message" if chunk.whole else "delta"] = message
            if isinstance(delta.choice.get("logprobs"), dict):
                delta.choice["logprobs"]["content"] = answer_logprobs(delta)
            if delta.choice.get("token_ids"):
                delta.choice["token_ids"] = None
        worth_sending = worth_sending or not edited or bool(delta.finish) or any(message.values())
    return worth_sending
