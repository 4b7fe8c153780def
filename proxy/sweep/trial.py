"""One prompt's replies, and which of them score."""

from collections.abc import Mapping
from dataclasses import dataclass

from proxy.sweep.grading.matching import agrees, is_right
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply


@dataclass(frozen=True)
class Trial:
    prompt: Prompt
    long_run: Reply  # the one with no budget
    short_runs: Mapping[int, Reply]  # for each budget below the long run's reasoning

    @property
    def replies(self) -> list[Reply]:
        return [self.long_run, *self.short_runs.values()]

    @property
    def can_be_scored(self) -> bool:
        """Agreement needs an answer to agree with."""
        return self.long_run.has_answer if self.prompt.answer is None else not self.long_run.error

    @property
    def changed(self) -> bool:
        """Whether any budget turned a reply that scores into one that does not, or the other way round."""
        return any(self.scores(budget) != self.scores(None) for budget in self.short_runs)

    def at(self, budget: int | None) -> Reply:
        """A budget that the long run did not reach would have changed nothing."""
        return self.long_run if budget is None else self.short_runs.get(budget, self.long_run)

    def scores(self, budget: int | None) -> bool:
        reply, answer = self.at(budget), self.prompt.answer
        if not reply.has_answer:
            return False
        return agrees(reply.text, self.long_run.text) if answer is None else is_right(reply.text, answer)
