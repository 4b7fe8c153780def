"""What a generation has spent so far, over all its calls. This is not the usage that its client is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from proxy.core.codec import Json
from proxy.core.fields import count_at
from proxy.reasoning.call import Call
from proxy.reasoning.counting.usage import CACHED_TOKENS
from proxy.reasoning.estimate import Span

Phase = Literal["waiting", "thinking", "answering"]

_MOST_CHARS_IN_A_TOKEN = 8  # on average; where chunks are longer, each holds several
CHARS_IN_A_TOKEN = 4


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
        return cls(
            phase=_phase(calls, sum(reasoning)),
            reasoning_tokens=sum(reasoning),
            output_tokens=sum(map(_output_of, calls, reasoning)),
            input_tokens=count_at(first, "prompt_tokens"),
            cached_tokens=count_at(first, CACHED_TOKENS),
        )


def glance(calls: Sequence[Call]) -> tuple[Phase, int]:
    """The phase and the reasoning tokens. This leaves the shortcut's run alone, so no token pays for it."""
    tokens = sum(_reasoning_of(call, rough_tokens) for call in calls)
    if (run := calls[-1].shortcut.run) and run.first.deltas[0].reasoning:
        tokens += len(run.tokens)
    return _phase(calls, tokens), tokens


def _phase(calls: Sequence[Call], reasoning_tokens: int) -> Phase:
    if any(call.reader.has_answered for call in calls):
        return "answering"
    return "thinking" if reasoning_tokens else "waiting"


def rough_tokens(span: Span) -> int:
    is_by_token = span.chars <= span.chunks * _MOST_CHARS_IN_A_TOKEN
    return span.chunks if is_by_token else span.chars // CHARS_IN_A_TOKEN


def _closely(span: Span) -> int:
    words, tokens, _ = span.measure()
    is_by_token = words <= span.chunks and span.chars <= span.chunks * _MOST_CHARS_IN_A_TOKEN
    return span.chunks if is_by_token else max(span.chunks, round(tokens))


def _reasoning_of(call: Call, count: Callable[[Span], int] = _closely) -> int:
    """The meter stops when no rule is left, and the reader's count goes on."""
    choices = call.reader.choices.values()
    if call.meter.exact and round(call.meter.tokens) >= sum(choice.thought.chunks for choice in choices):
        return round(call.meter.tokens)
    return max(round(call.meter.tokens), sum(count(choice.thought) for choice in choices))


def _output_of(call: Call, reasoning: int) -> int:
    answer = sum(_closely(c.answer) + _closely(c.tool_text) for c in call.reader.choices.values())
    return max(count_at(call.usage_so_far, "completion_tokens") or 0, reasoning + answer)
