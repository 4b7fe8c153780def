"""Which thinking budget a request has."""

import math
import re
from dataclasses import dataclass, replace
from typing import Self

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.events import WhyLowered
from proxy.core.fields import get
from proxy.reasoning.planning.options import LARGEST_BUDGET, STANDARD_EFFORTS, BudgetOptions, auto_in
from proxy.reasoning.planning.switches import asks_to_think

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
_EFFORT_KEYS = frozenset({"reasoning_effort", "reasoning", "output_config"})
_CONTAINERS = [path.partition(".")[0] for path in SPELLINGS if "." in path]
# The operator's budgets and rules, which `observe` works out and does not apply.
_OBSERVED = (
    *("default_budget", "effort_budgets", "max_budget", "answer_reserve", "ensure_answer"),
    *("stop_when_sure", "break_loops", "max_thinking_seconds", "has_quota"),
)


@dataclass(frozen=True, slots=True)
class Chosen:
    """A budget as somebody chose it, before any limit."""

    tokens: int
    source: str  # the field, the header or the setting that holds it
    is_number: bool = False  # the request itself gave it, and as a number
    is_off: bool = False


@dataclass(frozen=True, slots=True)
class Ceiling:
    """A maximum that clamps, and that holds only while a server is busy or a quota is spent."""

    tokens: int
    why: WhyLowered
    is_off: bool


@dataclass(slots=True)
class Budget:
    """What is decided for one request."""

    tokens: int | None  # None for unlimited
    room: int | None = None  # any more reasoning would take the part of the cap that is kept for the answer
    thinking: bool | None = None  # whether to switch it on or off; None leaves it as the server has it
    lowered: WhyLowered | None = None


class BudgetPolicy(BudgetOptions):
    """The options that apply to one request."""

    chosen: Chosen | None = None  # in the header, or in the model's name
    thinking: bool | None = None  # on or off, where the client's protocol says so in a way of its own
    has_quota: bool = False
    ceiling: Ceiling | None = None
    observed: "BudgetPolicy | None" = None  # under `observe`, the policy that would have applied

    @classmethod
    def of(cls, upstream: BudgetOptions, *layers: BudgetOptions, has_quota: bool = False) -> "BudgetPolicy":
        """Each layer overrides the ones before it, except that the least maximum holds."""
        values = {name: getattr(upstream, name) for name in BudgetOptions.model_fields}
        for layer in layers:
            values |= {name: getattr(layer, name) for name in values.keys() & layer.model_fields_set}
        maxima = [each.max_budget for each in (upstream, *layers) if each.max_budget is not None]
        values |= {"max_budget": min(maxima, default=None), "has_quota": has_quota}
        if not values["observe"]:
            return cls.model_construct(**values)
        applied = {name: value for name, value in values.items() if name not in _OBSERVED}
        values["clamp_budget"] = True  # nothing is refused for an observed maximum
        return cls.model_construct(**applied, observed=cls.model_construct(**values))

    @property
    def has_rules(self) -> bool:
        """Whether something other than a budget may cut a reply."""
        rules = (self.break_loops, self.max_thinking_seconds, self.ensure_answer, self.stop_when_sure)
        return self.has_quota or any(rules)

    @property
    def default(self) -> Chosen | None:
        """Raises ValueError for a word that is no budget."""
        if not isinstance(self.default_budget, str):
            return None if self.default_budget is None else Chosen(self.default_budget, "default_budget")
        if chosen := self._word(self.default_budget, "default_budget"):
            return chosen
        raise ValueError(f"default_budget is `{self.default_budget[:40]}`, and should be {self._choices()}")

    def sets_budget(self, effort: str = "", *, has_cap: bool = False) -> bool:
        """Whether the header, the suffix or the settings give a request a budget."""
        if self.max_budget is not None or self.ceiling or (has_cap and self.answer_reserve):
            return True
        chosen = self.chosen or self.for_effort(effort) or self.default
        return chosen is not None and chosen.tokens != UNLIMITED

    def for_effort(self, effort: str) -> Chosen | None:
        return (
            Chosen(self.effort_budgets[effort], "effort_budgets") if effort in self.effort_budgets else None
        )

    def choosing(self, value: str, source: str) -> Self:
        """The same policy, with the budget that a header or a suffix names. Raises a 400 for a bad one."""
        if not self.observed:
            return self._choosing(value, source)
        observed = self.observed.choosing(value, source)
        # An effort that only the operator's table has is still a budget that the request names.
        is_operators_word = not self._word(value, source) and not value.strip().isdecimal()
        if is_operators_word and observed.chosen is not self.observed.chosen:
            applied = self.model_copy(update={"chosen": observed.chosen})
        else:
            applied = self._choosing(value, source)
        return applied.model_copy(update={"observed": observed})

    def lowered_to(self, value: str, why: WhyLowered) -> Self:
        """The same policy under a ceiling, spelt as a suffix spells a budget. The lowest one holds."""
        if self.observed:
            return self.model_copy(update={"observed": self.observed.lowered_to(value, why)})
        asked = self.model_copy(update={"chosen": None, "stop_when_sure": False}).choosing(value, why)
        if (most := asked.chosen) is None:
            lowest = min(filter(None, (asked.sure_confidence, self.sure_confidence)))
            return self.model_copy(update={"stop_when_sure": lowest})
        if most.tokens == UNLIMITED or (self.ceiling and self.ceiling.tokens < most.tokens):
            return self
        return self.model_copy(update={"ceiling": Ceiling(most.tokens, why, most.is_off)})

    def _choosing(self, value: str, source: str) -> Self:
        if re.fullmatch(r"[0-9]{1,10}", value.strip()) and int(value) <= LARGEST_BUDGET:
            return self.model_copy(update={"chosen": Chosen(int(value), source, is_number=True)})
        if chosen := self._word(value, source):
            return self.model_copy(update={"chosen": chosen})
        if auto := auto_in(value, self.stop_when_sure):
            return self.model_copy(update={"stop_when_sure": auto})
        where = f"`{SUFFIX}` in `model`" if source == "model" else f"`{source}`"
        raise bad_request(f"{where} has the value `{value[:40]}`. It must be {self._choices()}.", source)

    def _word(self, value: str, source: str) -> Chosen | None:
        efforts = STANDARD_EFFORTS | self.effort_budgets
        word = value.strip() if value.strip() in efforts else value.strip().lower()
        if word == "off":
            return Chosen(0, source, is_off=True)
        tokens = UNLIMITED if word == "unlimited" else efforts.get(word)
        return None if tokens is None else Chosen(tokens, source)

    def _choices(self) -> str:
        efforts = ", ".join(STANDARD_EFFORTS | self.effort_budgets)
        return (
            f"a number of tokens up to {LARGEST_BUDGET}, or one of unlimited, off, {efforts}, auto, "
            "or auto with a confidence between 0 and 1, such as auto-0.95"
        )


def decide_budget(body: Json, policy: BudgetPolicy, cap: int | None) -> Budget:
    """The one place where a request's budget is decided. Raises a 400 for one that cannot apply."""
    switches = {asks_to_think(body), policy.thinking} - {None}
    thinking = all(switches) if switches else None
    chosen = _choice(body, policy, thinking)
    tokens = None if chosen is None or chosen.tokens == UNLIMITED else chosen.tokens
    is_clients_number = bool(chosen and chosen.is_number and tokens is not None)

    if policy.max_budget is not None and (tokens is None or tokens > policy.max_budget):
        if chosen and is_clients_number and not policy.clamp_budget:
            asked = f"`{chosen.source}` asks for {tokens} tokens"
            raise bad_request(f"{asked}, but the most allowed here is {policy.max_budget}.", chosen.source)
        tokens, is_clients_number = policy.max_budget, False

    is_off = bool(chosen and chosen.is_off)
    usual = _within_cap(tokens, policy, cap, False if is_off else thinking, is_clients_number)
    ceiling = policy.ceiling
    if ceiling is None or (tokens is not None and tokens <= ceiling.tokens and not ceiling.is_off):
        return usual
    lowered = _within_cap(ceiling.tokens, policy, cap, False if ceiling.is_off else usual.thinking, False)
    if lowered.tokens == usual.tokens:
        return replace(usual, thinking=lowered.thinking)
    return replace(lowered, lowered=ceiling.why)


def _within_cap(
    tokens: int | None, policy: BudgetPolicy, cap: int | None, thinking: bool | None, is_clients_number: bool
) -> Budget:
    # A client that gives a number beside its cap has made room for the answer itself.
    keeps_a_quarter = policy.ensure_answer or (tokens is not None and not is_clients_number)
    if (room := _room_to_think(policy, cap, keeps_a_quarter)) is not None:
        tokens = room if tokens is None else min(tokens, room)
    return Budget(tokens, room, thinking)


def _choice(body: Json, policy: BudgetPolicy, thinking: bool | None) -> Chosen | None:
    """The first budget that anybody chose, in order of precedence."""
    if chosen := _in_body(body) or policy.chosen:
        return chosen
    if policy.default_budget is None and not policy.effort_budgets:
        return None
    effort = effort_in(body)
    chosen = policy.for_effort(effort) or policy.default
    wants_thinking = bool(effort) if thinking is None else thinking
    return None if chosen and chosen.is_off and wants_thinking else chosen


def _room_to_think(policy: BudgetPolicy, cap: int | None, keeps_a_quarter: bool) -> int | None:
    """How much of the cap is not kept for the answer. None if nothing is kept."""
    if cap is None or policy.answer_reserve == 0 or not (policy.answer_reserve or keeps_a_quarter):
        return None
    reserve = policy.answer_reserve or -(-cap // 4)
    return min(max(0, cap - reserve), LARGEST_BUDGET)


def has_budget(body: Json, policy: BudgetPolicy) -> bool:
    """For a request that is relayed, and so is not checked: whether it has a budget from anywhere."""
    given = next((value for path in SPELLINGS if (value := get(body, path)) is not None), None)
    if given is not None:
        return given != UNLIMITED or policy.max_budget is not None
    return policy.sets_budget(effort_in(body), has_cap="max_tokens" in body)


def effort_in(body: Json) -> str:
    if _EFFORT_KEYS.isdisjoint(body):
        return ""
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


def _in_body(body: Json) -> Chosen | None:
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
    return Chosen(given[0][1], given[0][0], is_number=True) if given else None
