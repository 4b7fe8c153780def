"""Putting a request into a backend's dialect: the budget, the switch, the effort, the cap and the history."""

from collections.abc import Set

from proxy.core.codec import Json
from proxy.core.events import BLOCK_FIELDS
from proxy.core.fields import count_at, drop, get, put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.blame import Guess
from proxy.reasoning.planning.budget import BUDGET_KEYS, SPELLINGS, TIME_LIMIT, effort_in
from proxy.reasoning.planning.switches import drop_foreign_switches, spell_switch

# A refusal of a field inside the messages is known by this prefix and the field's name.
IN_MESSAGES = "messages."
CAP_FIELDS = ("max_completion_tokens", "max_tokens")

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
    if budget is None:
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


def fit_switch(body: Json, dialect: Dialect, on: bool | None, refused: Set[str]) -> list[Guess]:
    drop_foreign_switches(body, dialect)
    if on is None or (guess := Guess.switch(on=on)).name in refused:
        return []
    before = dict(body)
    spell_switch(body, dialect, on=on)
    return [] if body == before else [guess]


def fit_effort(body: Json, dialect: Dialect, effort_budgets: Set[str], refused: Set[str]) -> list[Guess]:
    """An effort that has become a budget or a switch is not worth a refusal."""
    effort = effort_in(body)
    is_now_a_switch = effort == "none" and not dialect.thinking_switch.endswith("effort")
    if effort not in effort_budgets and not is_now_a_switch:
        return []
    if effort in dialect.efforts and (guess := Guess.effort(effort)).name not in refused:
        return [guess]
    drop(body, "reasoning_effort")
    drop(body, "reasoning.effort")
    return []


def cap_fields(dialect: Dialect) -> tuple[str, ...]:
    """The names of the cap on output, in order of precedence."""
    return (dialect.own_cap_field, *CAP_FIELDS) if dialect.own_cap_field else CAP_FIELDS


def cap_in(body: Json, dialect: Dialect) -> int | None:
    for name in cap_fields(dialect):
        if name in body and (cap := count_at(body, name)):
            return cap
    return None


def fit_cap(body: Json, dialect: Dialect, cap: int, refused: Set[str], *, is_translated: bool) -> list[Guess]:
    """Where thinkgate chooses the cap's name, a refusal changes the name, and never loses the cap."""
    name = dialect.only_cap_field or ("max_tokens" if is_translated and "max_tokens" in body else None)
    if name is None:
        return []
    guess, is_clients_own = Guess.cap_name(name), name in body and not is_translated
    if guess.name in refused:
        name = next(other for other in CAP_FIELDS if other != name)
    for each in CAP_FIELDS:
        body.pop(each, None)
    body[name] = cap
    return [] if is_clients_own or guess.name in refused else [guess]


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
