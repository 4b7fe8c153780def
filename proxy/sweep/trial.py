"""One prompt's replies, and which of them score."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from proxy.sweep.budgets import Name
from proxy.sweep.grading.matching import agrees, is_right
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply


@dataclass(frozen=True)
class Trial:
    prompt: Prompt
    long_run: Reply  # the one with no budget
    short_runs: Mapping[Name, Reply]  # for each budget that could change the long run, the smallest first

    @property
    def replies(self) -> list[Reply]:
        return [self.long_run, *self.short_runs.values()]

    @property
    def can_be_scored(self) -> bool:
        """Agreement needs an answer to agree with."""
        return not self.long_run.error if self.prompt.answers else self.long_run.has_answer

    @property
    def changed(self) -> bool:
        """Whether any budget turned a reply that scores into one that does not, or the other way round."""
        return len(set(self._grades.values())) > 1

    def at(self, budget: Name | None) -> Reply:
        """A budget that the long run did not reach would have changed nothing."""
        return self.long_run if budget is None else self.short_runs.get(budget, self.long_run)

    def scores(self, budget: Name | None) -> bool:
        return self._grades.get(budget, self._grades[None])

    @cached_property
    def _grades(self) -> dict[Name | None, bool]:
        return {budget: self._grade(self.at(budget)) for budget in (None, *self.short_runs)}

    def _grade(self, reply: Reply) -> bool:
        prompt = self.prompt
        if not reply.has_answer:
            return False
        if not prompt.answers:
            return agrees(reply.answer, self.long_run.answer, prompt.options)
        if any(is_right(reply.answer, answer, prompt.options) for answer in prompt.answers):
            return True
        return prompt.answer_is_a_reply and agrees(reply.answer, prompt.answers[0], prompt.options)
