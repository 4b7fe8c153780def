"""The rules that decide when reasoning should be cut. Each gives its reason."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

CutReason = Literal["budget"]


@dataclass(slots=True)
class Thought:
    """The reasoning that has been let through so far."""

    pieces: list[str] = field(default_factory=list)
    tokens: float = 0.0


@dataclass(frozen=True, slots=True)
class Decision:
    reason: CutReason


class Rule(Protocol):
    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        """Whether to cut before `text`, which would bring the thought to `tokens`."""


class BudgetRule:
    """Cuts at the first token too many, which spares a reply that ends right on its budget."""

    __slots__ = ("_budget", "_cut_after", "_tolerated")

    def __init__(self, budget: int, cut_after: int, tolerated: int) -> None:
        self._budget, self._cut_after, self._tolerated = budget, cut_after, tolerated

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        # A chunk of several tokens that begins inside the budget may end inside the slack.
        straddles = thought.tokens < self._budget and tokens <= self._tolerated
        return None if tokens <= self._cut_after or straddles else Decision("budget")
