"""Which thinking budget a request has."""

import math
import re
from dataclasses import dataclass
from typing import Self, cast

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import get
from proxy.reasoning.planning.options import LARGEST_BUDGET, STANDARD_EFFORTS, BudgetOptions

UNLIMITED = -1
TIME_LIMIT = "max_thinking_seconds"
SUFFIX = "@think-"

# In order of precedence. The first two are thinkgate's own, and the rest are other servers'.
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


@dataclass(frozen=True, slots=True)
class Chosen:
    """A budget that a client chose outside the body: in the header, or in the model's name."""

    budget: int
    source: str  # the header's name, or `model`
    is_number: bool = False
    is_off: bool = False


class BudgetPolicy(BudgetOptions):
    """The options that apply to one request."""

    chosen: Chosen | None = None

    @classmethod
    def of(cls, upstream: BudgetOptions, *layers: BudgetOptions) -> "BudgetPolicy":
        """Each layer overrides the ones before it, except that the least maximum holds."""
        values = {name: getattr(upstream, name) for name in BudgetOptions.model_fields}
        for layer in layers:
            values |= {name: getattr(layer, name) for name in values.keys() & layer.model_fields_set}
        maxima = [each.max_budget for each in (upstream, *layers) if each.max_budget is not None]
        values["max_budget"] = min(maxima, default=None)
        return cls.model_construct(**values)

    @property
    def has_rules(self) -> bool:
        """Whether something other than a budget may cut a reply."""
        return bool(self.break_loops or self.max_thinking_seconds)

    def sets_budget(self, effort: str = "", *, has_cap: bool = False) -> bool:
        """Whether the header, the suffix or the settings give a request a budget."""
        if self.max_budget is not None or (has_cap and self.answer_reserve):
            return True
        if self.chosen:
            return self.chosen.budget != UNLIMITED
        return self.default_budget is not None or effort in self.effort_budgets

    def choosing(self, value: str, source: str) -> Self:
        """The same policy, with the budget that a header or a suffix names. Raises a 400 for a bad one."""
        efforts = STANDARD_EFFORTS | self.effort_budgets
        word = value.strip() if value.strip() in efforts else value.strip().lower()
        if re.fullmatch(r"[0-9]{1,10}", word) and int(word) <= LARGEST_BUDGET:
            chosen = Chosen(int(word), source, is_number=True)
        elif word in ("off", "unlimited"):
            chosen = Chosen(0, source, is_off=True) if word == "off" else Chosen(UNLIMITED, source)
        elif word in efforts:
            chosen = Chosen(efforts[word], source)
        else:
            where = f"`{SUFFIX}` in `model`" if source == "model" else f"`{source}`"
            choices = (
                f"a number of tokens up to {LARGEST_BUDGET}, or one of unlimited, off, {', '.join(efforts)}"
            )
            raise bad_request(f"{where} has the value `{value[:40]}`. It must be {choices}.", source)
        return self.model_copy(update={"chosen": chosen})


def resolve_budget(body: Json, policy: BudgetPolicy, cap: int | None) -> int | None:
    """The budget that applies, or None for unlimited. Raises a 400 for one that cannot."""
    budget = _in_body(body, policy)
    if budget is None and (chosen := policy.chosen):
        budget = _allowed(chosen.budget, chosen.source, policy) if chosen.is_number else chosen.budget
    if budget is None and policy.effort_budgets:
        budget = policy.effort_budgets.get(effort_in(body))
    if budget is None:
        budget = policy.default_budget
    bounds = {budget, policy.max_budget, policy.room_to_think(cap)} - {None, UNLIMITED}
    return min(cast(set[int], bounds), default=None)


def chose_off(body: Json, policy: BudgetPolicy) -> bool:
    """Whether the header or the suffix says `off`, and no budget in the body outranks it."""
    return bool(policy.chosen and policy.chosen.is_off) and _in_body(body, policy) is None


def has_budget(body: Json, policy: BudgetPolicy) -> bool:
    """For a request that is relayed, and so is not checked: whether it has a budget from anywhere."""
    given = next((value for path in SPELLINGS if (value := get(body, path)) is not None), None)
    if given is not None:
        return given != UNLIMITED or policy.max_budget is not None
    return policy.sets_budget(effort_in(body), has_cap="max_tokens" in body)


def effort_in(body: Json) -> str:
    effort = (
        body.get("reasoning_effort") or get(body, "reasoning.effort") or get(body, "output_config.effort")
    )
    return effort if isinstance(effort, str) else ""


def resolve_time_limit(body: Json, policy: BudgetPolicy) -> float | None:
    """The lower of the request's `max_thinking_seconds` and the policy's."""
    asked = body.get(TIME_LIMIT)
    if asked is None:
        return policy.max_thinking_seconds
    if type(asked) not in (int, float) or not 0 < asked <= LARGEST_BUDGET:
        raise bad_request(f"`{TIME_LIMIT}` must be a number of seconds above 0.", TIME_LIMIT)
    return min(float(asked), policy.max_thinking_seconds or math.inf)


def _in_body(body: Json, policy: BudgetPolicy) -> int | None:
    if BUDGET_KEYS.isdisjoint(body):
        return None
    for name in _CONTAINERS:
        if body.get(name) is not None and not isinstance(body[name], dict):
            raise bad_request(f"`{name}` must be an object.", name)
    given = [(path, value) for path in SPELLINGS if (value := get(body, path)) is not None]
    for path, value in given:
        if type(value) is not int or not UNLIMITED <= value <= LARGEST_BUDGET:
            raise bad_request(
                f"`{path}` must be an integer from 0 to {LARGEST_BUDGET}, or -1 for unlimited.", path
            )
    return _allowed(given[0][1], given[0][0], policy) if given else None


def _allowed(budget: int, source: str, policy: BudgetPolicy) -> int:
    if policy.max_budget is not None and budget > policy.max_budget and not policy.clamp_budget:
        raise bad_request(
            f"`{source}` asks for {budget} tokens, but the most allowed here is {policy.max_budget}.", source
        )
    return budget
