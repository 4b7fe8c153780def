"""The budget options that the settings, an upstream, a key and an alias can each set."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_settings import NoDecode

from proxy.core.codec import loads
from proxy.reasoning.think_tags import KNOWN_TAGS, Tags

LARGEST_BUDGET = 2**31 - 1
STANDARD_EFFORTS = {"low": 1024, "medium": 4096, "high": 16384}


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _effort_table(value: Any) -> Any:
    """A flag or a variable gives the table as text."""
    if not isinstance(value, str):
        return value
    if value.strip().lower() == "standard":
        return STANDARD_EFFORTS
    if value.lstrip().startswith("{"):
        return loads(value)
    pairs = [entry.partition("=") for entry in value.split(",")]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise ValueError("should be `standard`, or a list such as low=512,high=8192")
    return {name.strip(): tokens.strip() for name, _, tokens in pairs}


Tokens = Annotated[int, Field(ge=0, le=LARGEST_BUDGET), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
AnyCase = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
Tag = Annotated[str, Field(pattern=r"^\S", max_length=100)]


class BudgetOptions(BaseModel):
    """config/thinkgate.yaml explains each."""

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    default_budget: Tokens | None = None
    effort_budgets: Annotated[dict[str, Tokens], NoDecode, BeforeValidator(_effort_table)] = {}
    max_budget: Tokens | None = None
    clamp_budget: bool = False
    answer_reserve: Tokens | None = None
    break_loops: bool = False
    max_thinking_seconds: Annotated[Seconds | None, BeforeValidator(_not_boolean)] = None
    enforce: bool = True
    slack_tokens: Tokens = 8
    slack_ratio: Annotated[float, Field(ge=0, le=100)] = 0.1
    closing_line: str = "\n\nI am out of thinking time, so I will answer now."
    cut_notice: str | None = None
    cut_by: Annotated[Literal["backend", "thinkgate"], AnyCase] = "backend"
    continuation: Annotated[Literal["auto", "field", "inline", "quoted", "none"], AnyCase] = "auto"
    strict_budget: bool = False
    think_opens_in_prompt: bool = False
    think_tags: tuple[Tag, Tag] | None = None

    @property
    def known_tags(self) -> tuple[Tags, ...]:
        return (Tags(*self.think_tags), *KNOWN_TAGS) if self.think_tags else KNOWN_TAGS

    @property
    def cuts(self) -> bool:
        """Whether a reply may be cut and continued."""
        return self.enforce and self.continuation != "none"

    def slack(self, budget: int) -> int:
        """How far a backend may run past a budget before thinkgate cuts."""
        return max(self.slack_tokens, int(budget * self.slack_ratio))

    def room_to_think(self, cap: int | None) -> int | None:
        """How much of the cap on output is not kept for the answer."""
        if cap is None or self.answer_reserve is None:
            return None
        return min(max(0, cap - self.answer_reserve), LARGEST_BUDGET)
