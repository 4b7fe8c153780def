"""Which of thinkgate's own changes to a request a backend's refusal is about."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from proxy.core.errors import ApiError
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.budget import SPELLINGS

# A frontend may respell the budget before its worker refuses it. `max_tokens` is also the cap's name.
_NAMES_OF_A_BUDGET = {path.rpartition(".")[2] for path in SPELLINGS} - {"max_tokens"}
_UNSUPPORTED = r"unsupported|unknown|unrecogni[sz]ed|deprecated|not (supported|permitted|allowed)"


@dataclass(frozen=True, slots=True)
class Guess:
    """A choice that thinkgate made for the client, and takes back if a refusal has certain words."""

    name: str  # what the plan's `refused` then holds
    words: str  # a regular expression
    may_crash_the_template: bool = False  # and that is a 500

    @classmethod
    def effort(cls, effort: str) -> Self:
        """The effort is passed on, though a budget or a switch already says the same."""
        words = "effort|think value|support thinking"  # the last two are Ollama's
        return cls(f"effort {effort}", words, may_crash_the_template=True)

    @classmethod
    def switch(cls, *, on: bool) -> Self:
        return cls("thinking on" if on else "thinking off", "think|reason|template|effort")

    @classmethod
    def cap_name(cls, field: str) -> Self:
        return cls(f"cap as {field}", rf"^(?=.*\b{field}\b).*({_UNSUPPORTED})")

    def is_blamed_by(self, error: ApiError) -> bool:
        is_refused = error.is_refusal or (self.may_crash_the_template and error.status == 500)
        said = f"{error.message[:2000]} {error.param}"
        return is_refused and re.search(self.words, said, re.IGNORECASE | re.DOTALL) is not None


def blamed_fields(error: ApiError, added: Sequence[str], dialect: Dialect) -> set[str]:
    """The `added` fields that a refusal names."""
    if not error.is_refusal:
        return set()
    words = set(re.findall(r"\w+", f"{error.message} {error.param}"))
    blamed = {path for path in added if path.rpartition(".")[2] in words}
    blamed = blamed or {path for path in added if path.partition(".")[0] in words - {"messages"}}
    if dialect.budget_refusal_hint in words or (not blamed and words & _NAMES_OF_A_BUDGET):
        blamed |= set(dialect.budget_fields) & set(added)
    return blamed
