"""From the trials to a row for each budget, and a recommendation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from math import sqrt
from statistics import NormalDist, fmean
from typing import Literal

from proxy.core.codec import Json
from proxy.sweep.budgets import Budget, Name
from proxy.sweep.reply import Reply
from proxy.sweep.trial import Trial

ENOUGH_PROMPTS = 100  # from here on, no interval reaches more than ten points to either side

_Z = NormalDist().inv_cdf(0.975)


def interval(hits: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share. Unlike the usual one, it has a width at 0% and at 100%."""
    middle = hits + _Z**2 / 2
    reach = _Z * sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = ((middle + side * reach) / (count + _Z**2) for side in (-1, 1))
    return low if hits else 0.0, high if hits < count else 1.0


@dataclass(frozen=True)
class Row:
    budget: Name | None
    score: float
    interval: tuple[float, float]
    cut: float
    reasoning_tokens: float
    output_tokens: float
    peek_tokens: float  # the two above include them
    # The rest are numbers of prompts.
    lost: int  # they scored with no budget, and not with this one
    gained: int
    held: int  # they were cut, or had thinking off, and thought no more
    overran: int
    capped: int
    failed: int

    @property
    def holds(self) -> bool:
        """A budget that is mostly overrun owes its score to thinking that it was meant to prevent."""
        return self.overran <= self.held


@dataclass(frozen=True)
class Summary:
    model: str
    trials: Sequence[Trial]
    budgets: Sequence[Budget]  # the smallest first, and `auto` last
    tolerance: float = 0  # in percentage points
    simulated: bool = False
    backend_cuts: bool = False  # in serving, the backend would be asked to make the cut itself
    reused: int = 0
    columns: str = ""  # which of the file's columns were used, in words

    @cached_property
    def scored(self) -> list[Trial]:
        """Every row covers these same prompts."""
        return [trial for trial in self.trials if trial.can_be_scored]

    @cached_property
    def replies(self) -> list[Reply]:
        return [reply for trial in self.trials for reply in trial.replies]

    @cached_property
    def rows(self) -> list[Row]:
        return [_row(self.scored, budget) for budget in (*self.budgets, None)]

    @cached_property
    def auto_rows(self) -> list[Row]:
        return [row for budget, row in zip(self.budgets, self.rows, strict=False) if budget.is_auto]

    @property
    def unreasoned(self) -> int:
        """The scored prompts on which the model did not reason. No budget was put to the test on them."""
        return sum(not trial.long_run.reasoning_tokens for trial in self.scored)

    @cached_property
    def recommended(self) -> Row | None:
        # Anything scores as well as nothing.
        if not self.rows[-1].score:
            return None
        return self._choose([row for row in self._candidates if self.scores_as_well(row)])

    @property
    def best_trade(self) -> Row | None:
        """Where nothing is recommended, the smallest of the budgets with the highest score."""
        highest = max((row.score for row in self._candidates), default=0)
        best = [row for row in self._candidates if row.score == highest]
        return None if self.recommended else self._choose(best)

    def scores_as_well(self, row: Row) -> bool:
        return row.score > 0 and self.points_lost(row) <= self.tolerance

    def points_lost(self, row: Row) -> float:
        # From the counts, since 0.8 - 0.7 is more than 0.1.
        return 100 * (row.lost - row.gained) / len(self.scored)

    def saving(self, row: Row) -> float:
        """The share of the output tokens that it saves. It is negative for a row that costs more."""
        return 1 - row.output_tokens / (self.rows[-1].output_tokens or 1)

    @cached_property
    def _candidates(self) -> list[Row]:
        if self.unreasoned == len(self.scored):
            return []
        held = (row for row in self.rows[:-1] if row.holds)
        return [row for row in held if row not in self.auto_rows or self.saving(row) > 0]

    def _choose(self, rows: list[Row]) -> Row | None:
        """The smallest fixed budget, unless an `auto` is the cheapest of all. A tie goes to the fixed one."""
        cheapest = min(rows, key=lambda row: row.output_tokens, default=None)
        return cheapest if cheapest in self.auto_rows else next(iter(rows), None)

    @property
    def measure(self) -> Literal["accuracy", "agreement", "mixed"]:
        answered = [bool(trial.prompt.answers) for trial in self.scored]
        return "accuracy" if all(answered) else "mixed" if any(answered) else "agreement"

    @property
    def too_few_prompts(self) -> bool:
        return len(self.scored) - self.unreasoned < ENOUGH_PROMPTS

    @property
    def failures(self) -> list[tuple[Trial, Reply]]:
        return [(trial, reply) for trial in self.trials for reply in trial.replies if reply.error]

    @property
    def generated_tokens(self) -> int:
        # An effort shares the run of its number, which was paid for once.
        paid = {(budget.is_off, budget.tokens, budget.confidence): budget.name for budget in self.budgets}
        names = {None, *paid.values()}
        return sum(
            reply.generated_tokens for reply in self.replies if reply.budget in names and not reply.error
        )

    @property
    def afresh_tokens(self) -> int:
        """What the same replies would have cost, had each budget been run from the start."""
        replies = (trial.at(row.budget) for trial in self.trials for row in self.rows)
        return sum(reply.output_tokens + reply.peek_tokens for reply in replies if not reply.error)

    def as_json(self) -> Json:
        return {
            "model": self.model,
            "simulated": self.simulated,
            "measure": self.measure,
            "prompts": len(self.trials),
            "scored": len(self.scored),
            "budgets": [asdict(row) for row in self.rows],
            "recommended": self.recommended.budget if self.recommended else None,
            "tolerance": self.tolerance,
            "best_trade": self.best_trade.budget if self.best_trade else None,
            "too_few_prompts": self.too_few_prompts,
            "generated_tokens": self.generated_tokens,
            "afresh_tokens": self.afresh_tokens,
            "failures": [
                {"line": trial.prompt.line, "budget": reply.budget, "error": reply.error}
                for trial, reply in self.failures
            ],
        }


def _row(trials: Sequence[Trial], tried: Budget | None) -> Row:
    budget, is_off = (tried.name, tried.is_off) if tried else (None, False)
    replies = [trial.at(budget) for trial in trials]
    # A run that failed must not flatter its budget, so it scores nothing and saves nothing.
    charged = [trial.long_run if trial.at(budget).error else trial.at(budget) for trial in trials]
    pairs = [(trial.scores(None), trial.scores(budget)) for trial in trials]
    hits = sum(scores for _, scores in pairs)
    return Row(
        budget=budget,
        score=hits / len(trials),
        interval=interval(hits, len(trials)),
        cut=fmean(reply.cut for reply in replies),
        reasoning_tokens=fmean(reply.reasoning_tokens + reply.peek_tokens for reply in charged),
        output_tokens=fmean(reply.output_tokens + reply.peek_tokens for reply in charged),
        peek_tokens=fmean(reply.peek_tokens for reply in charged),
        lost=pairs.count((True, False)),
        gained=pairs.count((False, True)),
        held=sum((reply.cut or is_off) and not (reply.overran or reply.error) for reply in replies),
        overran=sum(reply.overran for reply in replies),
        capped=sum(reply.capped for reply in replies),
        failed=sum(bool(reply.error) for reply in replies),
    )
