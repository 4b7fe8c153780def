"""From a chat request to what the backend is sent, and what will be watched."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_request
from proxy.core.fields import count_at, get, put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.estimate import text_tokens
from proxy.reasoning.planning.budget import (
    BudgetPolicy,
    chose_off,
    resolve_budget,
    resolve_time_limit,
)
from proxy.reasoning.planning.spelling import drop_unknown_effort, fit_history, respell
from proxy.reasoning.planning.switches import is_thinking_off, switch_thinking_off

CAP_FIELDS = ("max_completion_tokens", "max_tokens")

# Options that a backend will not stream, or that a second call would not reproduce.
_UNCUTTABLE_OPTIONS = ("use_beam_search", "echo", "audio", "continue_final_message")
# Servers differ on whether the tags and the newline after the first one count against a budget.
_BUDGET_MARGIN = 2


@dataclass(slots=True)
class Plan:
    request: Json  # as the client asked
    body: Json  # as the backend is asked
    dialect: Dialect
    policy: BudgetPolicy
    cap: int | None
    budget: int | None
    refused: Set[str]  # the fields to leave out, such as those that this backend would not take
    added: list[str]  # the fields that are thinkgate's doing
    budget_fields: list[str]  # those that hold the budget
    is_translated: bool = False  # thinkgate made its messages, from another protocol's
    is_native: bool = False  # for a backend's own Responses API, which is relayed and not watched
    is_watched: bool = False
    time_limit: float | None = None
    cut_after: int | None = None  # the reasoning tokens past which the budget cuts; None where it cannot

    @property
    def model(self) -> str:
        return str(self.request["model"])

    @property
    def choices(self) -> int:
        return self.body.get("n") or 1

    @property
    def sends_budget(self) -> bool:
        return bool(self.budget_fields)

    @property
    def has_format(self) -> bool:
        return get(self.body, "response_format.type") not in (None, "text")

    @property
    def is_strict(self) -> bool:
        return self.policy.strict_budget and self.budget is not None

    @property
    def starts_in_think_block(self) -> bool:
        return (
            self.policy.think_opens_in_prompt
            and not is_thinking_off(self.body)
            and not _ends_with_assistant(self.body)
        )

    @property
    def backends_closing_line(self) -> str:
        """The text with which the backend was asked to end a cut of its own, if any."""
        line = self.dialect.closing_line_field and self.body.get(self.dialect.closing_line_field)
        return line.strip() if isinstance(line, str) else ""

    def tokens_of_closing_line(self, reasoning: str) -> int:
        """About how many of the reasoning's tokens are the backend's closing line."""
        line = self.backends_closing_line
        return text_tokens(line) + _BUDGET_MARGIN if line and reasoning.rstrip().endswith(line) else 0

    def ends_at_budget(self, reasoning: str, tokens: float) -> bool:
        """Whether finished reasoning looks as if the backend cut it. No backend says so."""
        if not self.sends_budget or self.budget is None:
            return False
        return bool(self.tokens_of_closing_line(reasoning)) or abs(tokens - self.budget) <= _BUDGET_MARGIN

    def blamed_by(self, error: ApiError) -> set[str]:
        """The added fields that a backend's refusal names."""
        if not error.is_refusal:
            return set()
        words = set(re.findall(r"\w+", f"{error.message} {error.param}"))
        blamed = {path for path in self.added if path.rpartition(".")[2] in words}
        blamed = blamed or {path for path in self.added if path.partition(".")[0] in words - {"messages"}}
        if self.dialect.budget_refusal_hint in words:
            blamed |= set(self.dialect.budget_fields) & set(self.added)
        # A reply that does not stream could not be stopped at its budget.
        return blamed - {"stream"} if self.is_strict else blamed

    def without(self, fields: Set[str]) -> "Plan":
        if self.is_native:
            return native_plan(self.request, self.dialect, self.policy, self.refused | fields)
        return make_plan(self.request, self.dialect, self.policy, self.refused | fields, self.is_translated)


def native_plan(request: Json, dialect: Dialect, policy: BudgetPolicy, refused: Set[str]) -> Plan:
    """Plan a request to a backend's own Responses API. Only the budget's spelling changes."""
    cap = count_at(request, "max_output_tokens")
    budget, asked = resolve_budget(request, policy, cap), dict(request)
    if chose_off(request, policy):
        put(asked, "reasoning.effort", "none")
    # A dialect's chat route may reject `reasoning`, but on this one it is at home.
    at_home = replace(dialect, rejects=tuple(name for name in dialect.rejects if name != "reasoning"))
    body, fields = respell(asked, at_home, budget, cap, refused)
    drop_unknown_effort(body, dialect, policy.effort_budgets.keys())
    return Plan(request, body, dialect, policy, cap, budget, refused, fields, fields, is_native=True)


def make_plan(
    request: Json, dialect: Dialect, policy: BudgetPolicy, refused: Set[str], translated: bool = False
) -> Plan:
    """Plan a validated chat request. Raises a 400 for a budget that cannot apply."""
    cap = count_at(request, "max_completion_tokens") or count_at(request, "max_tokens") or None
    budget, time_limit, asked = (
        resolve_budget(request, policy, cap),
        resolve_time_limit(request, policy),
        request,
    )
    if chose_off(request, policy):
        switch_thinking_off(asked := dict(request), dialect)
    body, budget_fields = respell(asked, dialect, budget, cap, refused)
    if policy.effort_budgets:
        drop_unknown_effort(body, dialect, policy.effort_budgets.keys())
    if dialect.only_cap_field and cap:
        body = {key: value for key, value in body.items() if key not in CAP_FIELDS}
        body[dialect.only_cap_field] = cap
    added = [*budget_fields, *(fit_history(body, dialect, refused) if translated else ())]
    plan = Plan(request, body, dialect, policy, cap, budget, refused, added, budget_fields, translated)

    def add(path: str, value: bool | str = True) -> None:
        if path not in refused and not get(body, path):
            put(body, path, value)
            added.append(path)

    if plan.sends_budget and dialect.closing_line_field and policy.closing_line:
        # Without the newline, a real model sometimes thinks on in its answer.
        add(dialect.closing_line_field, f"{policy.closing_line}\n")
    if (budget is not None or time_limit or policy.break_loops) and _can_be_watched(plan):
        plan.is_watched, plan.time_limit = True, time_limit
        if budget is not None:
            plan.cut_after = budget + (policy.slack(budget) if plan.sends_budget else 0)
            if (room := policy.room_to_think(cap)) is not None:
                plan.cut_after = min(plan.cut_after, room)
        add("stream")
        if dialect.running_count:
            add(dialect.running_count.switch)
    elif dialect.format_moves_reasoning_to_prompt and plan.has_format and not _obstacle_to_a_cut(body):
        add("stream")  # its usage will not say how long the reasoning was, but its chunks will
    if body.get("stream"):
        add("stream_options.include_usage")
    return plan


def _can_be_watched(plan: Plan) -> bool:
    policy, obstacle = plan.policy, _obstacle_to_a_cut(plan.body)
    if plan.is_strict and obstacle:
        raise bad_request(
            f"`{obstacle}` rules out cutting the reasoning, and budgets are strict here.", obstacle
        )
    can_stream = plan.body.get("stream") or "stream" not in plan.refused
    may_cut = policy.cuts and can_stream and not obstacle
    return plan.dialect.shows_reasoning and (plan.is_strict or bool(may_cut))


def _obstacle_to_a_cut(body: Json) -> str | None:
    """The option of a request that makes a cut impossible."""
    for option in ("n", "best_of"):
        if (count_at(body, option) or 1) > 1:
            return option
    if body.get("prompt_logprobs") is not None:
        return "prompt_logprobs"
    return next(filter(body.get, _UNCUTTABLE_OPTIONS), "messages" if _ends_with_assistant(body) else None)


def _ends_with_assistant(body: Json) -> bool:
    last = body["messages"][-1] if body["messages"] else None
    return isinstance(last, dict) and last.get("role") == "assistant"
