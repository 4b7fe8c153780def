"""The watch counts a reply's reasoning as it streams, and asks the rules whether to cut it.

Some backends put a running count in every chunk: the tokens generated so far. The watch uses that where
there is one, and otherwise counts each chunk's text.
"""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.events import Chunk, Delta
from proxy.core.fields import count_at
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.choice import MOST_KEPT
from proxy.reasoning.watching.loops import LoopRule
from proxy.reasoning.watching.repeats import Allowance
from proxy.reasoning.watching.rules import BudgetRule, Decision, Rule, Thought, TimeRule

ChunkCounter = Callable[[str], float]

# A running count starts with the opening tag, and a newline that some servers do not show.
_MOST_OPENING_TOKENS = 2


class Watch:
    def __init__(self, plan: Plan, count_chunk: ChunkCounter, clock: Callable[[], float]) -> None:
        self._plan = plan
        self._running = plan.dialect.running_count
        self._count_chunk = count_chunk
        self._opening: int | None = None
        self._counts: Json | None = None
        self.rules = _rules_for(plan, clock)  # the watch is over when there are none
        self.thought = Thought()
        self.answer_began = False
        self.waived_budget = False
        self.backend_cut = False  # the reasoning ended as if the backend had cut it
        self.backend_just_cut = False  # and it ended with the chunk just judged

    @property
    def exact(self) -> bool:
        """Whether the count is the backend's own running count."""
        return self._opening is not None

    @property
    def spent(self) -> int:
        """The tokens generated up to the last chunk that was let through."""
        return round(self.thought.tokens) + (self._opening or 0)

    def tokens_in(self, kept: str) -> int:
        """The tokens in the part of the thought that a second call is given."""
        return round(self.thought.tokens * len(kept) / (self.thought.chars or 1))

    def waive(self, decision: Decision) -> None:
        """The cut cannot be made, so stop asking the rule that wanted it."""
        self.rules = [rule for rule in self.rules if rule.reason != decision.reason]
        self.waived_budget = self.waived_budget or decision.reason == "budget"

    def usage_so_far(self) -> Json:
        return self._running.usage(self._counts) if self._running and self._counts else {}

    def judge(self, chunk: Chunk) -> Decision | None:
        """Decide to cut just before a chunk, or else count it."""
        counts = chunk.body.get(self._running.container) if self._running else None
        if type(counts) is not dict:
            counts = None
        self.backend_just_cut = False
        for delta in chunk.deltas:
            if delta.ends_reasoning:
                self._note_answer(delta)
            elif delta.reasoning:
                tokens = self._tokens_with(delta.reasoning, counts)
                if decision := self._ask_rules(delta.reasoning, tokens):
                    self._counts = self._counts or counts
                    return decision
                self._let_through([delta.reasoning], tokens)
        self._counts = counts or self._counts
        return None

    def allowance(self, delta: Delta, count: int | None) -> Allowance:
        """How far more deltas like this one, which has just been let through, can go without a judgement."""
        allowance = Allowance()
        if delta.reasoning:
            for rule in self.rules:
                rule.narrow(allowance, self.thought, count)
        elif self.rules and not self.answer_began:
            allowance.size = 0  # this was only whitespace, and the next may begin the answer
        return allowance

    def count_run(self, pieces: list[str], counts: Json | None) -> None:
        """Count reasoning that an allowance let through. `counts` is the last of its running counts."""
        thought, self._counts = self.thought, counts or self._counts
        if counts and self._running and pieces:
            total = counts[self._running.generated] - (self._opening or 0)
            self._let_through(pieces, max(total, thought.tokens + len(pieces)))
        else:
            self._let_through(pieces, sum(map(self._count_chunk, pieces), thought.tokens))

    def _let_through(self, pieces: list[str], tokens: float) -> None:
        self.thought.pieces += pieces
        self.thought.chars += sum(map(len, pieces))
        self.thought.tokens = tokens

    def _note_answer(self, delta: Delta) -> None:
        if not (self.answer_began or delta.finish or delta.reasoning) and self.thought.pieces:
            reasoning = "".join(self.thought.pieces)
            self.backend_cut = self.backend_just_cut = self._plan.ends_at_budget(
                reasoning, self.thought.tokens
            )
        self.answer_began = True
        # A strict budget also covers reasoning that comes after the answer has begun.
        self.rules = [rule for rule in self.rules if self._plan.is_strict and rule.reason == "budget"]

    def _ask_rules(self, text: str, tokens: float) -> Decision | None:
        if self.thought.chars >= MOST_KEPT:
            self.rules = []  # no backend would take so long a thought back
        if self._plan.cap is not None and self.spent >= self._plan.cap:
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


def _rules_for(plan: Plan, clock: Callable[[], float]) -> list[Rule]:
    rules: list[Rule] = []
    if plan.budget is not None and plan.cut_after is not None:
        tolerated = plan.budget + plan.policy.slack(plan.budget)
        rules.append(BudgetRule(plan.budget, plan.cut_after, tolerated, plan.backends_closing_line))
    if plan.is_watched and plan.policy.break_loops:
        rules.append(LoopRule())
    if plan.time_limit:
        rules.append(TimeRule(plan.time_limit, clock))
    return rules
