"""What has come so far of one choice of a backend's reply."""

from dataclasses import dataclass, field

from proxy.core.events import REASONING_FIELDS, ToolCallPart
from proxy.core.tool_calls import ToolCalls, is_json
from proxy.reasoning.estimate import Span
from proxy.reasoning.think_tags import TagSpotter, ThinkSplitter

# A stream may go on without end, so past this many characters its text is only counted.
MOST_KEPT = 8 * 1024 * 1024
_BYTES_PER_PIECE = 24  # Each kept token is an object, which weighs this much besides its text.
INLINE = "think tags"


@dataclass(slots=True)
class Choice:
    splitter: ThinkSplitter
    spotter: TagSpotter | None  # looks for think tags in the answer
    source: str | None = None  # the field in which its reasoning first came, or INLINE
    is_echoed: bool | None = None  # whether it comes a second time, in tags as well as in a field
    reasoning: list[str] = field(default_factory=list)
    has_reasoned: bool = False  # in more than whitespace
    has_answered: bool = False  # the same, or with a tool call or a refusal
    thought: Span = field(default_factory=Span)
    answer: Span = field(default_factory=Span)
    tool_text: Span = field(default_factory=Span)
    tool_calls: ToolCalls | None = None
    closing: str = ""  # ends the inline think block, as far as the recorded chunks have opened one
    finishes: set[str] = field(default_factory=set)  # Dynamo can send two

    @property
    def reasoning_field(self) -> str | None:
        """The field that takes more of its reasoning. None if that is in the content, or there is none."""
        if self.source in (None, INLINE):
            return None
        return self.source if self.source in REASONING_FIELDS else REASONING_FIELDS[0]

    @property
    def is_mid_call(self) -> bool:
        calls = self.tool_calls.received if self.tool_calls else []
        return any(not is_json(call.arguments or ("" if call is calls[-1] else "{}")) for call in calls)

    def kept_size(self, *, keeps_reply: bool) -> int:
        """What it counts for against `max_held_bytes`. A writer's copy of the text is charged apart."""
        if keeps_reply:
            return (self.thought.chunks + self.answer.chunks + self.tool_text.chunks) * _BYTES_PER_PIECE
        pieces = len(self.reasoning) + min(self.tool_text.chunks, MOST_KEPT)
        return pieces * _BYTES_PER_PIECE + min(self.thought.chars + self.tool_text.chars, 2 * MOST_KEPT)

    def add_reasoning(self, pieces: list[str]) -> None:
        if self.thought.chars < MOST_KEPT:
            self.reasoning += pieces
        self.thought.add(pieces)
        self.has_reasoned = self.has_reasoned or not all(map(str.isspace, pieces))

    def add_answer(self, pieces: list[str]) -> None:
        self.answer.add(pieces)
        self.has_answered = self.has_answered or not all(map(str.isspace, pieces))
        if self.spotter:
            self.spotter.feed("".join(pieces))

    def add_to_call(self, part: ToolCallPart) -> None:
        if self.tool_text.chars < MOST_KEPT:
            self.tool_calls = self.tool_calls or ToolCalls()
            self.tool_calls.add(part)
        self.tool_text.add([part.name + part.arguments])
        self.has_answered = True

    def without_echo(self, in_field: str, field_name: str | None, in_tags: str) -> str:
        """The reasoning of one chunk, less what only repeats in one place what came in the other."""
        if not self.has_reasoned and (in_field or in_tags):
            self.source = field_name if in_field.strip() or not in_tags else INLINE
        first, second = (in_tags, in_field) if self.source == INLINE else (in_field, in_tags)
        if self.is_echoed is None and second.strip():
            so_far, again = ("".join(self.reasoning) + first).strip(), second.strip()
            self.is_echoed = so_far.startswith(again) or again.startswith(so_far)
        return first + second if self.is_echoed is False else first
