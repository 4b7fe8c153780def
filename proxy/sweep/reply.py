"""What a sweep keeps of one reply."""

from dataclasses import dataclass, field

from proxy.core.codec import Json
from proxy.core.events import WhySkipped
from proxy.reasoning.think_tags import THINK, Style, Tags
from proxy.sweep.budgets import Name
from proxy.sweep.prompts import calls_as_text


@dataclass(frozen=True)
class Reply:
    budget: Name | None
    text: str = ""
    reasoning: list[str] = field(default_factory=list)  # in the pieces in which it streamed
    reasoning_tokens: int = 0
    output_tokens: int = 0  # the reasoning included
    generated_tokens: int = 0  # the output and the peeks, less what an earlier run had paid for
    estimated: bool = False  # neither the backend nor a tokenizer counted the reasoning
    cut: bool = False
    overran: bool = False
    capped: bool = False  # it ran out of output tokens
    replayed: bool = False  # it continued from the long run's reasoning
    error: str | None = None
    # A replay must carry the reasoning as the backend did.
    streamed: bool = True
    reasoning_field: str | None = None
    opening_tag: str = THINK.opening
    closing_tag: str = THINK.closing
    tool_calls: list[Json] = field(default_factory=list)  # each with its name and its arguments
    peek_tokens: int = 0  # what `auto` spent on asking: its peeks and their cues. They are not in the output.
    confidences: list[float] = field(default_factory=list)  # of each of those peeks
    skipped: WhySkipped | None = None  # why `auto` could not be tried, so that this is the long run again

    @property
    def style(self) -> Style:
        return Style(self.reasoning_field, Tags(self.opening_tag, self.closing_tag))

    @property
    def answer(self) -> str:
        """What is graded. Where there are tool calls, the text beside them is only a remark."""
        return calls_as_text(self.tool_calls) if self.tool_calls else self.text

    @property
    def has_answer(self) -> bool:
        """Whether it got to the end of an answer. The last number of half an answer means nothing."""
        return not (self.error or self.capped) and bool(self.tool_calls or self.text.strip())
