"""Under `observe`, the operator's rules are asked as usual, and where they would cut is only noted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proxy.core.events import CutReason
from proxy.reasoning.planning.plan import Observed
from proxy.reasoning.watching.loops import LoopRule
from proxy.reasoning.watching.repeats import Allowance
from proxy.reasoning.watching.rules import Rule, Thought, TimeRule

_CHARS_AT_A_TIME = 200  # in which a whole reply is shown to a rule


@dataclass(frozen=True, slots=True)
class WouldCut:
    """In reasoning tokens."""

    reason: CutReason
    at: int
    saved: int


class _Muted:
    """A rule that never cuts."""

    def __init__(self, rule: Rule) -> None:
        self._rule, self.reason = rule, rule.reason
        self.fired_at: int | None = None  # in characters of the thought

    def judge(self, thought: Thought, text: str, tokens: float) -> None:
        if self.fired_at is None and self._rule.judge(thought, text, tokens):
            self.fired_at = thought.chars

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        if self.fired_at is None:
            self._rule.narrow(allowance, thought, count)


class Observer:
    """The budget needs no rule: it is compared with the final count, which is the most exact one."""

    def __init__(self, observed: Observed, clock: Callable[[], float], choices: int) -> None:
        self._observed = observed
        rules: list[Rule] = [LoopRule()] if observed.breaks_loops else []
        if observed.time_limit:
            rules.append(TimeRule(observed.time_limit, clock))
        # The chunks of several choices come interleaved, and are no one thought.
        self.rules = [_Muted(rule) for rule in rules] if choices == 1 else []

    def read_whole(self, reasoning: str) -> None:
        """Look for a loop in a reply that did not stream. Its time cannot be told."""
        for rule in (rule for rule in self.rules if rule.reason == "loop"):
            thought = Thought()
            while thought.chars < len(reasoning) and rule.fired_at is None:
                piece = reasoning[thought.chars : thought.chars + _CHARS_AT_A_TIME]
                rule.judge(thought, piece, 0)
                thought.pieces.append(piece)
                thought.chars += len(piece)

    def would_cut(self, tokens: int, chars: Sequence[int], *, needs_rescue: bool) -> WouldCut | None:
        """The first rule that would have fired. `chars` has the length of each choice's thought."""
        cuts, budget, all_chars = [], self._observed.budget, sum(chars)
        if budget is not None:
            lengths = [round(tokens * each / all_chars) for each in chars] if all_chars else [tokens]
            if saved := sum(max(0, length - budget) for length in lengths):
                cuts.append(WouldCut("budget", budget, saved))
        for rule in self.rules:
            if rule.fired_at is not None and rule.fired_at < all_chars:
                at = round(tokens * rule.fired_at / all_chars)
                cuts.append(WouldCut(rule.reason, at, tokens - at))
        if needs_rescue and self._observed.rescues:
            cuts.append(WouldCut("no_answer", tokens, 0))
        return min(cuts, key=lambda cut: cut.at, default=None)
