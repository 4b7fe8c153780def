"""From the trials to a row for each budget, and a recommendation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from math import sqrt
from statistics import NormalDist, fmean
from typing import Literal

from proxy.core.codec import Json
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
    budget: int | None
    score: float
    interval: tuple[float, float]
    cut: float
    reasoning_tokens: float
    output_tokens: float
    # The rest are numbers of prompts.
    lost: int  # they scored with no budget, and not with this one
    gained: int
    held: int  # they were cut, and stayed cut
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
    budgets: Sequence[int]  # the smallest first
    simulated: bool = False
    backend_cuts: bool = False  # in serving, the backend would be asked to make the cut itself
    reused: int = 0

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

    @property
    def unreasoned(self) -> int:
        """The scored prompts on which the model did not reason. No budget was put to the test on them."""
        return sum(not trial.long_run.reasoning_tokens for trial in self.scored)

    @property
    def recommended(self) -> Row | None:
        if self.unreasoned == len(self.scored):
            return None
        *limited, unlimited = self.rows
        # Anything scores as well as nothing.
        as_good = (row for row in limited if row.holds and row.score >= unlimited.score > 0)
        return next(as_good, None)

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
        return sum(reply.generated_tokens for reply in self.replies if not reply.error)

    @property
    def afresh_tokens(self) -> int:
        """What the same replies would have cost, had each budget been run from the start."""
        replies = (trial.at(budget) for trial in self.trials for budget in (*self.budgets, None))
        return sum(reply.output_tokens for reply in replies if not reply.error)

    def as_json(self) -> Json:
        return {
            "model": self.model,
            "simulated": self.simulated,
            "measure": self.measure,
            "prompts": len(self.trials),
            "scored": len(self.scored),
            "budgets": [asdict(row) for row in self.rows],
            "recommended": self.recommended.budget if self.recommended else None,
            "too_few_prompts": self.too_few_prompts,
            "generated_tokens": self.generated_tokens,
            "afresh_tokens": self.afresh_tokens,
            "failures": [
                {"line": trial.prompt.line, "budget": reply.budget, "error": reply.error}
                for trial, reply in self.failures
            ],
        }


def _row(trials: Sequence[Trial], budget: int | None) -> Row:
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
        reasoning_tokens=fmean(reply.reasoning_tokens for reply in charged),
        output_tokens=fmean(reply.output_tokens for reply in charged),
        lost=pairs.count((True, False)),
        gained=pairs.count((False, True)),
        held=sum(reply.cut and not (reply.overran or reply.error) for reply in replies),
        overran=sum(reply.overran for reply in replies),
        capped=sum(reply.capped for reply in replies),
        failed=sum(bool(reply.error) for reply in replies),
    )
