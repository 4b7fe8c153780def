"""Once the calls are over: the usage, where its count came from, and what became of the budget."""

from collections.abc import Mapping
from typing import get_args

from proxy.core.codec import Json
from proxy.core.events import BudgetOutcome, CountSource, Cut, Ending, Outcome, worst
from proxy.core.fields import count_at
from proxy.reasoning.call import Call
from proxy.reasoning.counting.usage import REASONING_TOKENS, ReasoningCount, across_cut, with_reasoning_tokens
from proxy.reasoning.estimate import prompt_tokens, text_tokens
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.watching.rules import Decision
from proxy.reasoning.watching.watch import Watch


class Account:
    """`cut` is set if thinkgate stopped the first call, and `second` is the call that then answered."""

    def __init__(
        self,
        plan: Plan,
        first: Call,
        second: Call | None,
        watch: Watch,
        cut: Decision | None,
        ending: Ending,
        upstream_id: str | None,
    ) -> None:
        self._plan, self._first, self._second, self._watch = plan, first, second, watch
        self._cut, self._ending, self._upstream_id = cut, ending, upstream_id
        self._counts = [ReasoningCount(call.reader, plan.dialect) for call in (first, second) if call]
        self._reported = (second or first).reader.usage
        self._before_cut = watch.usage_so_far() | (first.reader.usage or {}) if cut else {}
        self._kept = cut.keep("".join(watch.thought.pieces)) if cut else ""

    def uncounted(self) -> list[str]:
        """The texts whose token counts `outcome` would like."""
        if self._reported is None and not self._cut:
            return []
        texts = [text for count in self._counts for text in count.uncounted]
        if self._second and "prompt_tokens" not in self._before_cut:
            texts += filter(str.strip, (self._kept, self._plan.policy.closing_line))
        return list(dict.fromkeys(texts))

    def outcome(self, counted: Mapping[str, int]) -> Outcome:
        source: CountSource | None
        if self._cut:
            usage, tokens, source = self._across_cut(counted)
            cut: Cut | None = Cut("thinkgate", self._cut.reason)
        else:
            tokens, source = self._counts[0].best(counted)
            usage = self._counts[0].usage(tokens)
            cut = Cut("backend", "budget") if self._was_cut_by_backend(tokens) else None
        # With no reasoning there is nothing to supply, and with no usage nowhere to put it.
        if usage and (tokens or self._cut):
            usage = with_reasoning_tokens(usage, tokens)
        return Outcome(
            ending=self._ending,
            upstream_id=self._upstream_id,
            usage=usage,
            usage_repaired=usage is not self._reported and _counts_in(usage) != _counts_in(self._reported),
            source=source if usage else None,
            budget=self._plan.budget,
            budget_outcome=self._budget_outcome(tokens, cut),
            cut=cut,
        )

    def _across_cut(self, counted: Mapping[str, int]) -> tuple[Json | None, int, CountSource]:
        watch, (first, *rest) = self._watch, self._counts
        counts = [first.best(counted, watched=round(watch.thought.tokens))]
        counts += [count.best(counted) for count in rest if count.texts]
        tokens, before = sum(count for count, _ in counts), counts[0][0]
        source = worst([source for _, source in counts], get_args(CountSource)) or "estimate"
        spent = max(before, watch.spent) if count_at(self._before_cut, "completion_tokens") else before

        second = self._second
        if second and second.form and (answering := rest[0].usage(tokens - before)):
            line = self._plan.policy.closing_line
            kept = counted.get(self._kept) or watch.tokens_in(self._kept)
            replayed = kept + counted.get(line, text_tokens(line)) + second.form.added_tokens
            return across_cut(self._before_cut, answering, spent, replayed), tokens, source
        if self._ending.status == "completed":
            return None, tokens, source  # this backend sends no usage at all
        # thinkgate hung up before the backend could report what it had spent, so it says what it saw.
        answered = second.reader.estimated_tokens() if second else 0
        seen = {"prompt_tokens": prompt_tokens(self._plan.body), "completion_tokens": answered}
        is_exact = "prompt_tokens" in self._before_cut and not answered
        return across_cut(self._before_cut, seen, spent, 0), tokens, source if is_exact else "estimate"

    def _was_cut_by_backend(self, tokens: int) -> bool:
        plan, reader = self._plan, self._first.reader
        if not (plan.sends_budget and reader.has_answered):
            return False
        if not self._counts[0].texts:
            return plan.budget == 0 and reader.has_tag_in_answer
        ends_at_budget = [
            plan.ends_at_budget(text, self._share(text, tokens)) for text in self._counts[0].texts
        ]
        return self._watch.backend_cut or any(ends_at_budget)

    def _share(self, text: str, tokens: int) -> float:
        """The count covers every choice, and the budget applies to each."""
        return tokens * len(text) / sum(map(len, self._counts[0].texts))

    def _budget_outcome(self, tokens: int, cut: Cut | None) -> BudgetOutcome | None:
        plan, texts = self._plan, self._counts[0].texts
        last = (self._second or self._first).reader
        if plan.budget is None or (self._ending.error and not (cut or texts or last.has_answered)):
            return None
        thought_again = self._second is not None and last.has_reasoned and not self._second.on_trial
        if thought_again or (cut and last.has_tag_in_answer):
            return "overrun"
        spent = [self._share(text, tokens) - plan.tokens_of_closing_line(text) for text in texts]
        too_long = max(spent, default=tokens / plan.choices) > plan.budget + plan.policy.slack(plan.budget)
        if too_long and not (self._cut and self._watch.exact and not self._watch.waived_budget):
            return "overrun"
        return "cut" if self._cut else "within"


def _counts_in(usage: Json | None) -> list[int | None]:
    return [
        count_at(usage or {}, path) for path in ("completion_tokens", REASONING_TOKENS, "reasoning_tokens")
    ]
