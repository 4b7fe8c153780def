"""Putting a request into a backend's dialect: the budget's spelling, the effort, and the history's fields."""

from collections.abc import Set

from proxy.core.codec import Json
from proxy.core.events import BLOCK_FIELDS
from proxy.core.fields import drop, get, put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.budget import BUDGET_KEYS, SPELLINGS, TIME_LIMIT, effort_in
from proxy.reasoning.planning.switches import is_thinking_off

# A refusal of a field inside the messages is known by this prefix and the field's name.
IN_MESSAGES = "messages."

_OTHER_SERVERS_SPELLINGS = SPELLINGS[2:]


def respell(
    request: Json,
    dialect: Dialect,
    budget: int | None,
    cap: int | None = None,
    refused: Set[str] = frozenset(),
) -> tuple[Json, list[str]]:
    """A copy of the request with the budget in the dialect's spelling, and the fields that hold it."""
    body = dict(request)
    body.pop(TIME_LIMIT, None)
    spellings = list(dialect.budget_fields)
    if not BUDGET_KEYS.isdisjoint(body):
        if dialect.keeps_clients_spelling:
            spellings += [path for path in _OTHER_SERVERS_SPELLINGS if get(body, path) is not None]
        for path in SPELLINGS:
            drop(body, path)
    if "reasoning" in dialect.rejects and (effort := get(body, "reasoning.effort")):
        body["reasoning_effort"] = body.get("reasoning_effort") or effort
    for path in dialect.rejects:
        drop(body, path)
    # A backend that hid the reasoning itself would leave nothing to count.
    if body.get("include_reasoning") is False:
        del body["include_reasoning"]
    if budget is None or (dialect.budget_switches_thinking_on and is_thinking_off(body)):
        return body, []

    sent = max(
        dialect.smallest_budget, min(budget, cap - 1) if cap and dialect.budget_is_below_cap else budget
    )
    spellings = [path for path in spellings if path not in refused]
    for path in spellings:
        put(body, path, sent)
    for rival in dialect.budget_excludes if spellings else ():
        drop(body, rival)
    return body, spellings


def drop_unknown_effort(body: Json, dialect: Dialect, effort_budgets: Set[str]) -> None:
    """An effort that has become a budget is not worth a refusal from a backend that does not know it."""
    if (effort := effort_in(body)) in effort_budgets and effort not in dialect.efforts:
        drop(body, "reasoning_effort")
        drop(body, "reasoning.effort")


def fit_history(body: Json, dialect: Dialect, refused: Set[str]) -> list[str]:
    """For messages of thinkgate's making: leave out the refused fields, and return the ones that are left."""
    optional = (*dialect.history_fields, *BLOCK_FIELDS)
    unwanted = {name for name in optional if IN_MESSAGES + name in refused}

    def fitted(message: Json) -> Json:
        if dialect.calls_need_reasoning and message.get("tool_calls"):
            message = {dialect.history_fields[0]: ""} | message
        return (
            {name: value for name, value in message.items() if name not in unwanted} if unwanted else message
        )

    if unwanted or dialect.calls_need_reasoning:
        body["messages"] = [fitted(message) for message in body["messages"]]
    return [IN_MESSAGES + name for name in optional if any(name in message for message in body["messages"])]
