"""What a generation has spent so far, over all its calls. This is not the usage that its client is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from proxy.core.codec import Json
from proxy.core.fields import count_at
from proxy.reasoning.call import Call
from proxy.reasoning.counting.usage import CACHED_TOKENS

Phase = Literal["waiting", "thinking", "answering"]


@dataclass(frozen=True, slots=True)
class Tally:
    phase: Phase
    reasoning_tokens: int
    output_tokens: int  # with the reasoning
    input_tokens: int | None  # of the first call, if the backend has said
    cached_tokens: int | None

    @classmethod
    def of(cls, calls: Sequence[Call]) -> "Tally":
        """The backend's own counts serve where it has sent them, and else the chunks that were seen."""
        reasoning = [_reasoning_of(call) for call in calls]
        first: Json = next(filter(None, (call.usage_so_far for call in calls if not call.form)), {})
        has_answered = any(call.reader.has_answered for call in calls)
        return cls(
            phase="answering" if has_answered else "thinking" if any(reasoning) else "waiting",
            reasoning_tokens=sum(reasoning),
            output_tokens=sum(map(_output_of, calls, reasoning)),
            input_tokens=count_at(first, "prompt_tokens"),
            cached_tokens=count_at(first, CACHED_TOKENS),
        )


def _reasoning_of(call: Call) -> int:
    """The meter stops when no rule is left, and each chunk is a token at least."""
    return max(round(call.meter.tokens), sum(c.thought.chunks for c in call.reader.choices.values()))


def _output_of(call: Call, reasoning: int) -> int:
    answer = sum(c.answer.chunks + c.tool_text.chunks for c in call.reader.choices.values())
    return max(count_at(call.usage_so_far, "completion_tokens") or 0, reasoning + answer)
