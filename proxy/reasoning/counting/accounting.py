"""Once the calls are over: the usage, where its count came from, and what became of the budget."""

from collections.abc import Mapping, Sequence
from typing import get_args

from proxy.core.codec import Json
from proxy.core.events import BudgetOutcome, CountSource, Cut, Ending, Outcome, SureReport, worst
from proxy.core.fields import count_at
from proxy.reasoning.call import Call
from proxy.reasoning.continuing.continuation import Handover
from proxy.reasoning.counting.tally import Tally
from proxy.reasoning.counting.usage import REASONING_TOKENS, ReasoningCount, across_cut, with_reasoning_tokens
from proxy.reasoning.estimate import prompt_tokens, text_tokens
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.reading.ending import has_finished
from proxy.reasoning.watching.observer import WouldCut
from proxy.reasoning.watching.watch import Watch

_Counted = tuple[Json | None, int, CountSource | None]  # a usage, its reasoning tokens, and their source


class Account:
    """`calls` are those that the reply is made of, and `cut` is set if thinkgate ended its thought."""

    def __init__(
        self,
        plan: Plan,
        calls: Sequence[Call],
        watch: Watch,
        cut: Handover | None,
        ending: Ending,
        upstream_id: str | None,
    ) -> None:
        self._plan, self._calls, self._watch = plan, calls, watch
        self._cut, self._ending, self._upstream_id = cut, ending, upstream_id
        self._counts = [ReasoningCount(call.reader, plan.dialect) for call in calls]
        self._last, self._reported = calls[-1], calls[-1].reader.usage
        # Every call but the last was stopped, and that one too if thinkgate ended the reply in mid-thought.
        self._stopped_calls = calls if cut and self._last.purpose == "thinking" else calls[:-1]

    def uncounted(self) -> list[str]:
        """The texts whose token counts `outcome` would like."""
        if self._reported is None and not self._stopped_calls:
            return []
        texts = [text for count in self._counts for text in count.uncounted]
        if self._cut and self._last.form and "prompt_tokens" not in self._calls[0].usage_so_far:
            texts += filter(str.strip, (self._cut.thought, self._cut.last_words))
        return list(dict.fromkeys(texts))

    def outcome(self, counted: Mapping[str, int]) -> Outcome:
        usage, tokens, source = (
            self._of_several_calls(counted) if self._stopped_calls else self._of_one_call(counted)
        )
        if usage is None and self._lost_usage_by_streaming():
            spent = max(tokens, Tally.of(self._calls).output_tokens)
            usage, source = (
                across_cut({}, {"prompt_tokens": prompt_tokens(self._plan.body)}, spent, 0),
                "estimate",
            )
        if self._cut:
            cut: Cut | None = Cut("thinkgate", self._cut.reason)
        else:
            cut = (
                Cut("backend", "budget")
                if not self._stopped_calls and self._was_cut_by_backend(tokens)
                else None
            )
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
            sure=self._sure_report(),
            is_unanswered=self._is_unanswered(),
            budget_lowered=self._plan.budget_lowered,
        )

    def would_cut(self, reasoning_tokens: int) -> WouldCut | None:
        """Under `observe`, what the operator's budgets and rules would have done."""
        if not (observer := self._watch.observer):
            return None
        if not self._last.reader.streamed:
            observer.read_whole(self._last.reader.reasoning)
        chars = [choice.thought.chars for call in self._calls for choice in call.reader.choices.values()]
        return observer.would_cut(
            reasoning_tokens,
            chars if self._plan.choices > 1 else [sum(chars)],
            needs_rescue=self._ending.status == "completed" and self._is_unanswered(),
        )

    def _lost_usage_by_streaming(self) -> bool:
        """The client asked for a whole reply, which would have had a usage."""
        plan = self._plan
        return plan.dialect.streams_lack_usage and "stream" in plan.added and not self._ending.error

    def _sure_report(self) -> SureReport | None:
        return self._watch.sure.report() if self._watch.sure else self._plan.skipped_sure_report

    def _is_unanswered(self) -> bool:
        if self._ending.error or self._last.reader.has_answered:
            return False
        return any(call.reader.has_reasoned for call in self._calls)

    def _of_one_call(self, counted: Mapping[str, int]) -> _Counted:
        tokens, source = self._counts[0].best(counted)
        return self._counts[0].usage(tokens), tokens, source

    def _of_several_calls(self, counted: Mapping[str, int]) -> _Counted:
        tokens, spent, sources = 0, 0, []
        for call, count in zip(self._stopped_calls, self._counts, strict=False):
            reasoning, source = count.best(
                counted, None if has_finished(call.reader) else round(call.meter.tokens)
            )
            has_running_count = count_at(call.usage_so_far, "completion_tokens")
            tokens += reasoning
            spent += max(reasoning, call.spent) if has_running_count else reasoning
            sources.append(source)

        first, usage, seen = self._calls[0].usage_so_far, None, 0
        if self._last not in self._stopped_calls:
            count = self._counts[-1]
            reasoning, source = count.best(counted) if count.texts else (0, None)
            tokens += reasoning
            sources.append(source)
            usage, seen = count.usage(reasoning), max(reasoning, self._last.reader.estimated_tokens())
        source = worst([each for each in sources if each], get_args(CountSource)) or "estimate"
        if usage:
            return across_cut(first, usage, spent, self._replayed(counted) or spent), tokens, source
        if self._ending.status == "completed":
            return None, tokens, source  # this backend sends no usage at all
        # The last call ended before the backend could report what it had spent, so this is what was seen.
        usage = {"prompt_tokens": prompt_tokens(self._plan.body), "completion_tokens": seen}
        is_exact = "prompt_tokens" in first and not seen
        return across_cut(first, usage, spent, 0), tokens, source if is_exact else "estimate"

    def _replayed(self, counted: Mapping[str, int]) -> int:
        """The tokens in an answering call's prompt that the first call's lacked."""
        if not (self._cut and self._last.form):
            return 0
        thought = counted.get(self._cut.thought) or self._cut.thought_tokens
        last_words = counted.get(self._cut.last_words, text_tokens(self._cut.last_words))
        return thought + last_words + self._last.form.added_tokens

    def _was_cut_by_backend(self, tokens: int) -> bool:
        plan, reader = self._plan, self._last.reader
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
        plan, texts, last = self._plan, self._counts[0].texts, self._last.reader
        if plan.budget is None or (self._ending.error and not (cut or texts or last.has_answered)):
            return None
        thought_again = self._last.purpose == "answering" and last.has_reasoned
        if thought_again or ((cut or last.resumes) and last.has_tag_in_answer):
            return "overrun"
        spent = [self._share(text, tokens) - plan.tokens_of_closing_line(text) for text in texts]
        too_long = max(spent, default=tokens / plan.choices) > plan.budget + plan.policy.slack(plan.budget)
        # A tokenizer may count a little more than the running count by which the reply was cut.
        was_watched_exactly = self._calls[0].meter.exact and not self._watch.waived_budget
        was_cut_in_time = self._cut and self._cut.reason != "no_answer" and was_watched_exactly
        if too_long and not was_cut_in_time:
            return "overrun"
        return "cut" if self._cut else "within"


def _counts_in(usage: Json | None) -> list[int | None]:
    return [
        count_at(usage or {}, path) for path in ("completion_tokens", REASONING_TOKENS, "reasoning_tokens")
    ]
