"""The rule that cuts reasoning once the model is sure of its answer. It is a variant of DEER's.

Unlike the others, it cannot tell from the text. It marks a place as due for a peek, `drive` makes that side
call, and the rule cuts at the next chunk if the peek was confident enough.
"""

import re
from collections.abc import Callable

from proxy.core.events import CutReason, SureReport, WhySkipped
from proxy.reasoning.planning.options import BudgetOptions
from proxy.reasoning.reading.peek import Peek
from proxy.reasoning.watching.repeats import Allowance
from proxy.reasoning.watching.rules import Decision, Thought

_DOUBT = "Wait"
_WORD_OF_DOUBT = re.compile(rf" *\b{_DOUBT}\b")
_END_OF_PARAGRAPH = re.compile(r"\n\n+")
_SHARE_BETWEEN_PEEKS = 1 / 8  # of the thought, so that a long one has few of them


class SureRule:
    reason: CutReason = "sure"

    def __init__(self, options: BudgetOptions) -> None:
        assert options.sure_confidence
        self._threshold, self._interval, self._cue = (
            options.sure_confidence,
            options.sure_interval,
            options.sure_cue,
        )
        self._last_peek = 0.0  # in tokens of the thought
        self._place: int | None = None  # in characters, of the peek that is due or in flight
        self._made = 0
        self.is_due = False
        self.answered: list[Peek] = []
        self.decision: Decision | None = None
        self.drop_peek: Callable[[], object] = lambda: None  # ends one that runs beside the stream
        self.skipped: WhySkipped | None = None

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        if (
            self._place is None
            and not self.decision
            and (at := self._place_in(thought, text, tokens)) is not None
        ):
            self._place, self.is_due = thought.chars + at, True
            self._last_peek = _tokens_up_to(at, thought, text, tokens)
        return self.decision

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        left = self._after_intervals(2) - thought.tokens
        allowance.marks += (_DOUBT,) if left > 1 else (_DOUBT, "\n")
        if left > 1:
            allowance.limit_tokens(left - 1, count)
        if self.is_due or self.decision:
            allowance.size = 0

    def begin_peek(self, reasoning: str) -> str:
        """The thought for the peek that is due, ending with the cue."""
        self._made, self.is_due = self._made + 1, False
        return reasoning[: self._place] + self._cue

    def end_peek(self, peek: Peek | None) -> None:
        """None is a peek that failed or could not be made, which changes nothing."""
        place, self._place, self.is_due = self._place, None, False
        if peek:
            self.answered.append(peek)
            if peek.confidence >= self._threshold:
                # What the model thought after this place is left out, since the peek did not vouch for it.
                self.decision = Decision(self.reason, lambda text: text[:place], self._cue + peek.answer)

    def report(self) -> SureReport:
        confidence = self.answered[-1].confidence if self.answered else None
        return SureReport(self._made, sum(peek.tokens for peek in self.answered), confidence, self.skipped)

    def _after_intervals(self, count: int) -> float:
        """The thought's length in tokens at which this many intervals have passed since the last peek."""
        return max(
            self._last_peek + count * self._interval, self._last_peek / (1 - count * _SHARE_BETWEEN_PEEKS)
        )

    def _place_in(self, thought: Thought, text: str, tokens: float) -> int | None:
        """Just before the model begins to doubt, or if it has not for long, at the end of a paragraph."""
        if tokens < (due := self._after_intervals(1)):
            return None
        for doubt in _WORD_OF_DOUBT.finditer(text):
            if _tokens_up_to(doubt.start(), thought, text, tokens) >= due:
                return doubt.start()
        if tokens < self._after_intervals(2):
            return None
        before = thought.pieces[-1][-1:] if thought.pieces else ""
        ends = [paragraph.end() - len(before) for paragraph in _END_OF_PARAGRAPH.finditer(before + text)]
        return ends[-1] if ends else None


def _tokens_up_to(at: int, thought: Thought, text: str, tokens: float) -> float:
    return thought.tokens + (tokens - thought.tokens) * at / len(text)
