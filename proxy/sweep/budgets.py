"""The budgets that a sweep tries: numbers, efforts, `off` and `auto`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from proxy.core.errors import StartupError
from proxy.reasoning.planning.options import LARGEST_BUDGET, STANDARD_EFFORTS, USUAL_CONFIDENCE

Name = int | str  # of a budget, as the table shows it and as `--default-budget` takes it


@dataclass(frozen=True)
class Budget:
    name: Name
    tokens: int | None = None  # None for `auto`, which stops when the model is sure
    confidence: float | None = None  # at which `auto` stops

    @property
    def is_off(self) -> bool:
        return self.name == "off"

    @property
    def is_auto(self) -> bool:
        return self.tokens is None

    def could_change(self, reasoning_tokens: int) -> bool:
        """Whether it needs a run of its own, beside a long run that reasoned for this long."""
        return self.is_off or (self.tokens or 0) < reasoning_tokens


class BadBudget(StartupError):
    """A mistake in the command line. It shows only once the settings have said which efforts there are."""


def parse_budgets(words: Iterable[str], effort_budgets: Mapping[str, int]) -> list[Budget]:
    """`off` comes first, then the numbers and efforts from the smallest, and then each `auto`."""
    efforts = STANDARD_EFFORTS | dict(effort_budgets)
    budgets = dict.fromkeys(_parse(word.strip(), efforts) for word in words)
    return sorted(budgets, key=lambda budget: (budget.is_auto, not budget.is_off, budget.tokens or 0))


def _parse(word: str, efforts: Mapping[str, int]) -> Budget:
    word = word if word in efforts else word.lower()
    if re.fullmatch(r"[0-9]{1,10}", word) and int(word) <= LARGEST_BUDGET:
        return Budget(int(word), int(word))
    if word == "off":
        return Budget(word, 0)
    if word in efforts:
        return Budget(word, efforts[word])
    if found := re.fullmatch(r"auto(?:-(0?\.0*[1-9][0-9]*))?", word):
        return Budget(word, confidence=float(found[1]) if found[1] else USUAL_CONFIDENCE)
    raise BadBudget(
        f"--budgets has {word[:40]!r}. Each must be a number up to {LARGEST_BUDGET}, or one of off, "
        f"{', '.join(efforts)}, auto, or auto with a confidence between 0 and 1, such as auto-0.95"
    )
