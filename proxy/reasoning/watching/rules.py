"""The rules that decide when reasoning should be cut. Each gives its reason."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from proxy.core.events import CutReason
from proxy.reasoning.watching.repeats import Allowance

_SPACE_AROUND_A_LINE = 8  # characters


@dataclass(slots=True)
class Thought:
    """The reasoning that has been let through so far."""

    pieces: list[str] = field(default_factory=list)
    chars: int = 0
    tokens: float = 0.0


@dataclass(frozen=True, slots=True)
class Decision:
    reason: CutReason
    keep: Callable[[str], str] = str  # from the reasoning so far, what the second call should be given
    last_words: str | None = None  # to end that with, in place of the closing line


class Rule(Protocol):
    reason: CutReason

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        """Whether to cut before `text`, which would bring the thought to `tokens`."""

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        """Lower an allowance to what could pass without a judgement. `count` is the latest running count."""


class BudgetRule:
    """Cuts before the chunk that would pass `cut_after`, so a reply that ends right there is spared.

    `cut_after` is the budget, with the slack added if the backend was sent it and may stop by itself.
    `tolerated` is the budget and the slack in any case.
    """

    reason: CutReason = "budget"

    def __init__(self, budget: int, cut_after: int, tolerated: int, backends_closing_line: str) -> None:
        self._budget, self._cut_after, self._tolerated = budget, cut_after, tolerated
        self._line = backends_closing_line
        self._line_so_far: str | None = None

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        # A chunk of several tokens that begins inside the budget may end inside the slack.
        straddles = thought.tokens < self._budget and tokens <= self._tolerated
        if tokens <= self._cut_after or straddles or (self._line and self._is_closing_line(thought, text)):
            return None
        return Decision(self.reason)

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        allowance.limit_tokens(self._cut_after - thought.tokens, count)

    def drop_slack(self) -> None:
        self._cut_after, self._line = min(self._cut_after, self._budget), ""

    def _is_closing_line(self, thought: Thought, text: str) -> bool:
        """Whether the backend has cut the reasoning itself, and is writing the line that ends it."""
        line, longest = self._line, len(self._line) + _SPACE_AROUND_A_LINE
        if self._line_so_far is not None:
            self._line_so_far += text
            return len(self._line_so_far) <= longest and line.startswith(self._line_so_far.strip())
        tail = ("".join(thought.pieces[-longest:]) + text)[-longest:]
        # The line may have begun inside the slack, but it must take in the whole of this chunk.
        endings = (tail[start:] for start in range(len(tail) - len(text) + 1))
        self._line_so_far = next((ending for ending in endings if line.startswith(ending.strip())), None)
        return self._line_so_far is not None


class TimeRule:
    """Cuts at the first reasoning token that comes too long after the first one."""

    reason: CutReason = "time"

    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds, self._clock = seconds, clock
        self._deadline: float | None = None

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        if self._deadline is None:
            self._deadline = self._clock() + self._seconds
        return Decision(self.reason) if self._clock() >= self._deadline else None

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        if self._deadline is not None:
            allowance.until = min(self._deadline, allowance.until or self._deadline)
