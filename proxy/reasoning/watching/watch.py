"""The watch follows a reply's reasoning through all its calls, and asks the rules whether to cut it."""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.events import Chunk, CutReason, Delta
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.choice import MOST_KEPT
from proxy.reasoning.watching.loops import LoopRule
from proxy.reasoning.watching.meter import Meter
from proxy.reasoning.watching.observer import Observer
from proxy.reasoning.watching.repeats import Allowance
from proxy.reasoning.watching.rules import BudgetRule, Decision, Rule, Thought, TimeRule
from proxy.reasoning.watching.sure import SureRule


class Watch:
    def __init__(self, plan: Plan, clock: Callable[[], float]) -> None:
        self._plan = plan
        self.sure = SureRule(plan.policy) if plan.peeks else None
        self._first_rules = _rules_for(plan, clock) + ([self.sure] if self.sure else [])
        self.observer = Observer(plan.observed, clock, plan.choices) if plan.observed else None
        if self.observer:
            self._first_rules[:0] = self.observer.rules
        self.rules = self._first_rules  # the watch is over when there are none
        self.thought = Thought()
        self.answer_began = False
        self.waived_budget = False
        self.backend_cut = False  # the reasoning ended as if the backend had cut it
        self.backend_just_cut = False  # and it ended with the chunk just judged

    def follow(self, meter: Meter) -> None:
        """From now on the reasoning comes from the call with this meter."""
        self._meter, self._earlier_tokens = meter, self.thought.tokens

    @property
    def peek_is_due(self) -> bool:
        if not (self.sure and self.sure.is_due and self.sure in self.rules):
            return False
        # At its budget the backend may be closing the thought itself, and resuming would undo that.
        return not self._plan.may_be_cut_by_backend(self.thought.tokens)

    def go_on_after_cut(self) -> None:
        """A model may think again. The time limit and a strict budget still count from the start."""
        plan = self._plan
        lasting = ("time", "budget") if plan.is_strict else ("time",)
        self.rules = [rule for rule in self._first_rules if rule.reason in lasting]
        self.rules += [LoopRule(self.thought)] if plan.policy.break_loops else []
        self.answer_began = False

    def go_on_after_peek(self) -> None:
        """A call that resumes a thought is sent no budget, so the backend will not cut it."""
        for rule in self.rules:
            if isinstance(rule, BudgetRule):
                rule.drop_slack()

    def waive(self, reason: CutReason) -> None:
        """The cut cannot be made, so stop asking the rule that wanted it."""
        self.rules = [rule for rule in self.rules if rule.reason != reason]
        self.waived_budget = self.waived_budget or reason == "budget"

    def judge(self, chunk: Chunk) -> Decision | None:
        """Decide to cut just before a chunk, or else count it."""
        meter = self._meter
        counts = meter.counts_in(chunk)
        self.backend_just_cut = False
        for delta in chunk.deltas:
            if delta.ends_reasoning:
                self._note_answer(delta)
            elif delta.reasoning:
                tokens = meter.tokens_with(delta.reasoning, counts)
                if decision := self._ask_rules(delta.reasoning, self._earlier_tokens + tokens):
                    meter.counts = meter.counts or counts
                    return decision
                self._let_through([delta.reasoning], tokens)
        meter.counts = counts or meter.counts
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
        self._meter.counts = counts or self._meter.counts
        self._let_through(pieces, self._meter.tokens_with_run(pieces, counts))

    def _let_through(self, pieces: list[str], calls_tokens: float) -> None:
        self._meter.tokens = calls_tokens
        self.thought.pieces += pieces
        self.thought.chars += sum(map(len, pieces))
        self.thought.tokens = self._earlier_tokens + calls_tokens

    def _note_answer(self, delta: Delta) -> None:
        if self.sure:
            self.sure.drop_peek()
        # Only the first call carries the budget, so only that one can be cut by the backend.
        is_first_answer = not (self.answer_began or self._earlier_tokens or delta.finish or delta.reasoning)
        if is_first_answer and self.thought.pieces and self._plan.is_watched:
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
        if self._meter.is_at_cap:
            return None  # a second call would have no tokens left to answer with
        return next(filter(None, (rule.judge(self.thought, text, tokens) for rule in self.rules)), None)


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
