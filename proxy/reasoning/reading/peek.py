"""What a peek's reply says: the answer that the model would give now, and how sure it is of that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from proxy.core.codec import Json
from proxy.core.fields import count_at, get
from proxy.reasoning.think_tags import Tags

MOST_PEEK_TOKENS = 20

_AROUND_AN_ANSWER = "{}$. \t\n"


@dataclass(frozen=True, slots=True)
class Peek:
    answer: str
    confidence: float
    usage: Json  # as in a chat reply

    @property
    def tokens(self) -> int:
        return count_at(self.usage, "completion_tokens") or 0


def read_peek(reply: Json, known: Sequence[Tags]) -> Peek | None:
    """None if this is no reply of chat completions or of plain completions."""
    choices = reply.get("choices")
    if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
        return None
    tokens, logprobs = _tokens_in(choices[0])
    usage = reply["usage"] if isinstance(reply.get("usage"), dict) else {"completion_tokens": len(tokens)}
    for count, text in enumerate(accumulate(tokens), start=1):
        if tag := next((pair.closing for pair in known if pair.closing in text), None):
            answer = text.partition(tag)[0].rstrip()
            # The first token only opens the answer. The tag's chance is that of having no more to think.
            counted = logprobs[1:count]
            is_answer = counted and answer.strip(_AROUND_AN_ANSWER)
            return Peek(answer, math.exp(min(0, sum(counted))) if is_answer else 0.0, usage)
    return Peek("", 0.0, usage)


def _tokens_in(choice: Json) -> tuple[list[str], list[float]]:
    """The tokens and their logprobs, or neither if any is missing."""
    tokens: Any = get(choice, "logprobs.tokens")
    logprobs: Any = get(choice, "logprobs.token_logprobs")
    if isinstance(entries := get(choice, "logprobs.content"), list):
        tokens, logprobs = (
            [each.get(name) if isinstance(each, dict) else None for each in entries]
            for name in ("token", "logprob")
        )
    if not (isinstance(tokens, list) and isinstance(logprobs, list) and len(tokens) == len(logprobs)):
        return [], []
    tokens, logprobs = tokens[:MOST_PEEK_TOKENS], logprobs[:MOST_PEEK_TOKENS]
    is_whole = all(type(t) is str for t in tokens) and all(type(p) in (int, float) for p in logprobs)
    return (tokens, logprobs) if is_whole else ([], [])
