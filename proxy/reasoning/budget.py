"""Which thinking budget a request has."""

from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import get
from proxy.reasoning.think_tags import KNOWN_TAGS, Tags

LARGEST_BUDGET = 2**31 - 1
UNLIMITED = -1

# In order of precedence.
SPELLINGS = (
    "thinking_token_budget",
    "nvext.max_thinking_tokens",
    "reasoning.max_tokens",
    "thinking.budget_tokens",
    "thinking_budget",
    "reasoning_budget_tokens",
    "thinking_budget_tokens",
    "custom_params.thinking_budget",
)
BUDGET_KEYS = frozenset(path.partition(".")[0] for path in SPELLINGS)
_CONTAINERS = [path.partition(".")[0] for path in SPELLINGS if "." in path]


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number of tokens, not true or false")
    return value


Tokens = Annotated[int, Field(ge=0, le=LARGEST_BUDGET), BeforeValidator(_not_boolean)]
AnyCase = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
Tag = Annotated[str, Field(pattern=r"^\S", max_length=100)]


class BudgetPolicy(BaseModel):
    """An operator's settings for budgets. config/thinkgate.yaml explains each."""

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    default_budget: Tokens | None = None
    effort_budgets: dict[str, Tokens] = {}
    max_budget: Tokens | None = None
    clamp_budget: bool = False
    answer_reserve: Tokens | None = None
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
        return max(self.slack_tokens, int(budget * self.slack_ratio))

    def room_to_think(self, cap: int | None) -> int | None:
        """How much of the cap on output is not kept for the answer."""
        if cap is None or self.answer_reserve is None:
            return None
        return min(max(0, cap - self.answer_reserve), LARGEST_BUDGET)


def resolve_budget(body: Json, policy: BudgetPolicy, cap: int | None) -> int | None:
    """The budget that applies, or None for unlimited. Raises a 400 for one that cannot."""
    budget = None if BUDGET_KEYS.isdisjoint(body) else _requested(body, policy)
    if budget is None and policy.effort_budgets:
        effort = body.get("reasoning_effort") or get(body, "reasoning.effort")
        budget = policy.effort_budgets.get(effort) if isinstance(effort, str) else None
    if budget is None:
        budget = policy.default_budget
    bounds = {budget, policy.max_budget, policy.room_to_think(cap)} - {None, UNLIMITED}
    return min(cast(set[int], bounds), default=None)


def _requested(body: Json, policy: BudgetPolicy) -> int | None:
    for name in _CONTAINERS:
        if body.get(name) is not None and not isinstance(body[name], dict):
            raise bad_request(f"`{name}` must be an object.", name)
    given = [(path, value) for path in SPELLINGS if (value := get(body, path)) is not None]
    for path, value in given:
        if type(value) is not int or not UNLIMITED <= value <= LARGEST_BUDGET:
            raise bad_request(
                f"`{path}` must be an integer from 0 to {LARGEST_BUDGET}, or -1 for unlimited.", path
            )
    if not given:
        return None
    path, budget = given[0]
    if policy.max_budget is not None and budget > policy.max_budget and not policy.clamp_budget:
        raise bad_request(f"`{path}` is {budget}, but the most allowed here is {policy.max_budget}.", path)
    return int(budget)
