"""Counting reasoning as it streams, to know when to cut."""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.events import Chunk
from proxy.core.fields import count_at
from proxy.reasoning.plan import Plan

ChunkCounter = Callable[[str], float]

# A running total starts with the opening tag, and a newline that some servers do not show.
_MOST_OPENING_TOKENS = 2


class Watch:
    def __init__(self, plan: Plan, budget: int, cut_after: int, count_chunk: ChunkCounter) -> None:
        self._running = plan.dialect.running_count
        self._cap = plan.cap
        self._budget = budget
        self._cut_after = cut_after
        self._tolerated = budget + plan.policy.slack(budget)
        self._count_chunk = count_chunk
        self._opening: int | None = None
        self._counts: Json | None = None
        self.tokens = 0.0
        self.active = True

    @property
    def exact(self) -> bool:
        """Whether the count is the backend's own running total."""
        return self._opening is not None

    @property
    def spent(self) -> int:
        """The tokens generated up to the last chunk admitted."""
        return round(self.tokens) + (self._opening or 0)

    def usage_so_far(self) -> Json:
        return self._running.usage(self._counts) if self._running and self._counts else {}

    def admits(self, chunk: Chunk) -> bool:
        """Count a chunk, or refuse it: the reply is then cut just before it.

        Waiting for the first token too many spares a reply that ends right on its budget.
        """
        counts = chunk.body.get(self._running.container) if self._running else None
        if type(counts) is not dict:
            counts = None
        for delta in chunk.deltas:
            if delta.finish or delta.calls or delta.refusal or delta.text.strip():
                self.active = False
            elif delta.reasoning:
                tokens = self._tokens_with(delta.reasoning, counts)
                if tokens > self._cut_after and self._may_cut(tokens):
                    self._counts = self._counts or counts
                    return False
                self.tokens = tokens
        self._counts = counts or self._counts
        return True

    def _tokens_with(self, reasoning: str, counts: Json | None) -> float:
        total = count_at(counts, self._running.generated) if self._running and counts else None
        if not total:
            return self.tokens + self._count_chunk(reasoning)
        if self._opening is None:
            unseen = total - int(self.tokens + self._count_chunk(reasoning))
            self._opening = min(max(0, unseen), _MOST_OPENING_TOKENS)
        return max(total - self._opening, self.tokens + 1)

    def _may_cut(self, tokens: float) -> bool:
        # A chunk that straddles the budget is let through, if it stays within the slack.
        straddles = self.tokens < self._budget and tokens <= self._tolerated
        return not straddles and (self._cap is None or self.spent < self._cap)
