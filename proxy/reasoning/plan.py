"""From a chat request to what the backend is sent, and what will be watched."""

import re
from collections.abc import Set
from dataclasses import dataclass

from proxy.core.codec import Json
from proxy.core.errors import CONTEXT_OVERFLOW, ApiError
from proxy.core.fields import count_at, drop, get, put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.budget import BUDGET_KEYS, SPELLINGS, BudgetPolicy, resolve_budget

CAP_FIELDS = ("max_completion_tokens", "max_tokens")

# Options that a backend will not stream, or that a second call would not reproduce.
_UNCUTTABLE_OPTIONS = ("use_beam_search", "echo", "audio", "continue_final_message")


@dataclass(slots=True)
class Plan:
    request: Json  # as the client asked
    body: Json  # as the backend is asked
    dialect: Dialect
    policy: BudgetPolicy
    cap: int | None
    budget: int | None
    cut_after: int | None  # None where no cut is possible
    added: list[str]  # the fields that are thinkgate's doing
    refused: Set[str]  # the fields that this backend would not take

    @property
    def model(self) -> str:
        return str(self.request["model"])

    @property
    def choices(self) -> int:
        return self.body.get("n") or 1

    @property
    def starts_in_think_block(self) -> bool:
        return (
            self.policy.think_opens_in_prompt
            and get(self.body, "chat_template_kwargs.enable_thinking") is not False
            and not _ends_with_assistant(self.body)
        )

    def blamed_by(self, error: ApiError) -> set[str]:
        """The added fields that a backend's refusal names."""
        if error.status not in (400, 422) or error.code == CONTEXT_OVERFLOW:
            return set()
        words = set(re.findall(r"\w+", f"{error.message} {error.param}"))
        blamed = {path for path in self.added if path.rpartition(".")[2] in words}
        blamed = blamed or {path for path in self.added if path.partition(".")[0] in words}
        if self.dialect.budget_refusal_hint in words:
            blamed |= set(self.dialect.budget_fields) & set(self.added)
        return blamed

    def without(self, fields: Set[str]) -> "Plan":
        return make_plan(self.request, self.dialect, self.policy, self.refused | fields)


def make_plan(request: Json, dialect: Dialect, policy: BudgetPolicy, refused: Set[str]) -> Plan:
    """Plan a validated chat request. `refused` holds fields that this backend would not take."""
    cap = count_at(request, "max_completion_tokens") or count_at(request, "max_tokens") or None
    budget = resolve_budget(request, policy, cap)
    body = respell(request, dialect, budget, refused)
    added = [path for path in dialect.budget_fields if get(body, path) is not None]
    if dialect.only_cap_field and cap:
        body = {key: value for key, value in body.items() if key not in CAP_FIELDS}
        body[dialect.only_cap_field] = cap

    def switch_on(path: str) -> None:
        if path not in refused and not get(body, path):
            put(body, path, True)
            added.append(path)

    cut_after = None
    if budget is not None and policy.enforce and _can_cut(body, dialect, refused):
        cut_after = budget + (policy.slack(budget) if added else 0)
        if (room := policy.room_to_think(cap)) is not None:
            cut_after = min(cut_after, room)
        switch_on("stream")
        if dialect.running_count:
            switch_on(dialect.running_count.switch)
    if body.get("stream"):
        switch_on("stream_options.include_usage")
    return Plan(request, body, dialect, policy, cap, budget, cut_after, added, refused)


def respell(request: Json, dialect: Dialect, budget: int | None, refused: Set[str] = frozenset()) -> Json:
    """A copy of the request with the budget in the dialect's spelling, and in no other."""
    body = dict(request)
    if not BUDGET_KEYS.isdisjoint(body):
        for path in SPELLINGS:
            drop(body, path)
    if "reasoning" in dialect.rejects and (effort := get(body, "reasoning.effort")):
        body["reasoning_effort"] = body.get("reasoning_effort") or effort
    for path in dialect.rejects:
        drop(body, path)
    # A backend that hid the reasoning itself would leave nothing to count.
    if body.get("include_reasoning") is False:
        del body["include_reasoning"]
    if budget is not None:
        for path in dialect.budget_fields:
            if path not in refused:
                put(body, path, budget)
                for rival in dialect.budget_excludes:
                    drop(body, rival)
    return body


def _can_cut(body: Json, dialect: Dialect, refused: Set[str]) -> bool:
    return (
        dialect.can_continue
        and (bool(body.get("stream")) or "stream" not in refused)
        and (body.get("n") or 1) == 1
        and (count_at(body, "best_of") or 1) == 1
        and body.get("prompt_logprobs") is None
        and not any(body.get(option) for option in _UNCUTTABLE_OPTIONS)
        and not _ends_with_assistant(body)
    )


def _ends_with_assistant(body: Json) -> bool:
    last = body["messages"][-1] if body["messages"] else None
    return isinstance(last, dict) and last.get("role") == "assistant"
