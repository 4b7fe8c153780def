"""Logprobs cover the reasoning too, and would give its text away."""

from typing import Any

from proxy.core.codec import Json
from proxy.core.events import Delta
from proxy.reasoning.think_tags import KNOWN_TAGS


def answer_logprobs(delta: Delta) -> list[Json]:
    """The entries of a delta's logprobs that belong to its answer."""
    logprobs: Any = delta.choice.get("logprobs")
    content = logprobs.get("content") if isinstance(logprobs, dict) else None
    entries = [entry for entry in content if isinstance(entry, dict)] if isinstance(content, list) else []
    if not delta.reasoning:
        return entries
    tokens = [str(entry.get("token")) for entry in entries]
    for tags in KNOWN_TAGS:
        if tags.closing in tokens:
            return entries[tokens.index(tags.closing) + 1 :]
    # The tag took several tokens, or none: keep as many from the end as spell the answer.
    start, missing = len(tokens), len(delta.text)
    while start and missing > 0:
        start -= 1
        missing -= len(tokens[start])
    return entries[start:]
