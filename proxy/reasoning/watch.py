"""The watch counts a reply's reasoning as it streams, and asks the rules whether to cut it.

Some backends put a running count in every chunk: the tokens generated so far. The watch uses that where
there is one, and otherwise counts each chunk's text.
"""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.events import Chunk
from proxy.core.fields import count_at
from proxy.reasoning.plan import Plan
from proxy.reasoning.rules import BudgetRule, Decision, Rule, Thought

ChunkCounter = Callable[[str], float]

# A running count starts with the opening tag, and a newline that some servers do not show.
_MOST_OPENING_TOKENS = 2


class Watch:
    def __init__(self, plan: Plan, count_chunk: ChunkCounter) -> None:
        self._running = plan.dialect.running_count
        self._cap = plan.cap
        self._count_chunk = count_chunk
        self._opening: int | None = None
        self._counts: Json | None = None
        self.rules = _rules_for(plan)  # none once the answer has begun
        self.thought = Thought()

    @property
    def exact(self) -> bool:
        """Whether the count is the backend's own running count."""
        return self._opening is not None

    @property
    def spent(self) -> int:
        """The tokens generated up to the last chunk that was let through."""
        return round(self.thought.tokens) + (self._opening or 0)

    def usage_so_far(self) -> Json:
        return self._running.usage(self._counts) if self._running and self._counts else {}

    def judge(self, chunk: Chunk) -> Decision | None:
        """Decide to cut just before a chunk, or else count it."""
        counts = chunk.body.get(self._running.container) if self._running else None
        if type(counts) is not dict:
            counts = None
        for delta in chunk.deltas:
            if delta.finish or delta.calls or delta.refusal or delta.text.strip():
                self.rules = []
            elif delta.reasoning:
                tokens = self._tokens_with(delta.reasoning, counts)
                if decision := self._ask_rules(delta.reasoning, tokens):
                    self._counts = self._counts or counts
                    return decision
                self.thought.pieces.append(delta.reasoning)
                self.thought.tokens = tokens
        self._counts = counts or self._counts
        return None

    def _ask_rules(self, text: str, tokens: float) -> Decision | None:
        if self._cap is not None and self.spent >= self._cap:
            return None  # a second call would have no tokens left to answer with
        return next(filter(None, (rule.judge(self.thought, text, tokens) for rule in self.rules)), None)

    def _tokens_with(self, reasoning: str, counts: Json | None) -> float:
        so_far = self.thought.tokens
        total = count_at(counts, self._running.generated) if self._running and counts else None
        if not total:
            return so_far + self._count_chunk(reasoning)
        if self._opening is None:
            unseen = total - int(so_far + self._count_chunk(reasoning))
            self._opening = min(max(0, unseen), _MOST_OPENING_TOKENS)
        return max(total - self._opening, so_far + 1)


def _rules_for(plan: Plan) -> list[Rule]:
    if plan.budget is None or plan.cut_after is None:
        return []
    return [BudgetRule(plan.budget, plan.cut_after, plan.budget + plan.policy.slack(plan.budget))]
