"""From a generation's chunks and outcome to a Reply."""

from dataclasses import replace

from proxy.core.events import Chunk, Outcome
from proxy.core.fields import count_at
from proxy.core.tool_calls import ToolCalls
from proxy.reasoning.call import Call
from proxy.reasoning.counting.usage import REASONING_TOKENS
from proxy.reasoning.generation import Generation
from proxy.sweep.reply import Reply


class Transcript:
    """A writer that keeps the text and sends nothing."""

    keeps_reply = True

    def __init__(self) -> None:
        self._reasoning: list[str] = []
        self._text: list[str] = []
        self._tool_calls = ToolCalls()

    def write(self, chunk: Chunk) -> bytes:
        for delta in chunk.deltas:
            if delta.reasoning:
                self._reasoning.append(delta.reasoning)
            self._text.append(delta.text + delta.refusal)
            for part in delta.tool_calls:
                self._tool_calls.add(part)
        return b""

    def comment(self, raw: bytes) -> bytes:
        return b""

    def repeater(self, chunk: Chunk) -> None:
        return None

    def reply(
        self, generation: Generation, outcome: Outcome, *, replayed: bool, is_off: bool = False
    ) -> Reply:
        usage, error, calls = outcome.usage or {}, outcome.ending.error, generation.calls
        counted = count_at(usage, REASONING_TOKENS)
        # Where the backend sends no usage, each piece is taken for one token.
        reasoning = len(self._reasoning) if counted is None else counted
        output = count_at(usage, "completion_tokens") or sum(map(_tokens_of, calls))
        # A backend that obeys a budget of 0 leaves no reasoning in which its cut would show.
        never_began = outcome.budget == 0 and not (reasoning or error or is_off)
        reply = Reply(
            budget=outcome.budget,
            text="".join(self._text).strip(),
            reasoning=self._reasoning,
            reasoning_tokens=reasoning,
            output_tokens=output,
            generated_tokens=sum(_tokens_of(call) for call in calls if call.form) if replayed else output,
            estimated=bool(reasoning) and outcome.source in (None, "estimate"),
            cut=outcome.cut is not None or never_began,
            overran=outcome.budget_outcome == "overrun",
            capped=outcome.ending.reason == "max_output_tokens",
            replayed=replayed,
            error=error.message if error else None,
            streamed=generation.call.reader.streamed,
            tool_calls=[{"name": call.name, "arguments": call.arguments} for call in self._tool_calls.calls],
        )
        if not self._reasoning:
            return reply
        field, tags = generation.style.field, generation.style.tags
        return replace(reply, reasoning_field=field, opening_tag=tags.opening, closing_tag=tags.closing)


def _tokens_of(call: Call) -> int:
    return count_at(call.reader.usage or {}, "completion_tokens") or call.reader.estimated_tokens()
