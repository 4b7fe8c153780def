"""Once the calls are over: the usage, where its count came from, and what became of the budget."""

from collections.abc import Mapping, Sequence
from typing import get_args

from proxy.core.codec import Json
from proxy.core.events import BudgetOutcome, CountSource, Ending, Outcome, worst
from proxy.core.fields import count_at
from proxy.reasoning.estimate import text_tokens
from proxy.reasoning.plan import Plan
from proxy.reasoning.reader import CallReader
from proxy.reasoning.usage import ReasoningCount, across_cut, with_reasoning_tokens
from proxy.reasoning.watch import Watch


class Account:
    def __init__(
        self,
        plan: Plan,
        calls: Sequence[CallReader],
        cut_by: Watch | None,
        ending: Ending,
        upstream_id: str | None,
    ) -> None:
        self._plan = plan
        self._cut_by = cut_by
        self._ending = ending
        self._upstream_id = upstream_id
        self._counts = [ReasoningCount(call, plan.dialect) for call in calls]
        self._usage = calls[-1].usage
        self._usage_before_cut = cut_by.usage_so_far() | (calls[0].usage or {}) if cut_by else {}

    def uncounted(self) -> list[str]:
        """The texts whose token counts `outcome` would like."""
        if self._usage is None:
            return []
        texts = [text for count in self._counts for text in count.uncounted]
        if self._cut_by and "prompt_tokens" not in self._usage_before_cut:
            texts.append(self._plan.policy.closing_line)
        return texts

    def outcome(self, counted: Mapping[str, int]) -> Outcome:
        usage = self._usage
        source: CountSource | None
        if self._cut_by:
            usage, tokens, source = self._across_cut(self._cut_by, counted)
        else:
            tokens, source = self._counts[0].best(counted)
        # With no reasoning there is nothing to supply, and with no usage nowhere to put it.
        if usage and (tokens or self._cut_by):
            usage = with_reasoning_tokens(usage, tokens)
        return Outcome(
            ending=self._ending,
            upstream_id=self._upstream_id,
            usage=usage,
            usage_repaired=usage != self._usage,
            source=source if usage else None,
            budget=self._plan.budget,
            budget_outcome=self._budget_outcome(tokens),
        )

    def _across_cut(self, watch: Watch, counted: Mapping[str, int]) -> tuple[Json | None, int, CountSource]:
        first, second = self._counts
        before, source = first.best(counted, watched=round(watch.thought.tokens))
        after, later_source = second.best(counted) if second.texts else (0, None)
        tokens, source = before + after, worst([source, later_source], get_args(CountSource))
        if self._usage is None:
            return None, tokens, "estimate"
        closing_line = self._plan.policy.closing_line
        replayed = before + counted.get(closing_line, text_tokens(closing_line))
        spent = max(before, watch.spent) if count_at(self._usage_before_cut, "completion_tokens") else before
        return across_cut(self._usage_before_cut, self._usage, spent, replayed), tokens, source or "estimate"

    def _budget_outcome(self, tokens: int) -> BudgetOutcome | None:
        budget = self._plan.budget
        if budget is None:
            return None
        if self._cut_by and self._counts[1].texts:
            return "overrun"
        if self._cut_by and self._cut_by.exact:
            return "cut"
        # The count covers every choice, and the budget applies to each.
        lengths = [len(text) for text in self._counts[0].texts]
        longest = tokens * max(lengths) / sum(lengths) if lengths else tokens / self._plan.choices
        if longest > budget + self._plan.policy.slack(budget):
            return "overrun"
        return "cut" if self._cut_by else "within"
