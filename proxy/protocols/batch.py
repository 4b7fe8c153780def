"""vLLM's batch of conversations, as many chat requests and one reply."""

from collections.abc import Sequence
from typing import Annotated, get_args

from pydantic import Field

from proxy.core.codec import Json, dumps
from proxy.core.errors import bad_request
from proxy.core.events import BudgetOutcome, CountSource, Outcome, Status, SureReport, worst
from proxy.core.fields import Fields, ListOf, Object, read_fields
from proxy.core.values import memory_cost
from proxy.protocols.chat.request import ChatFields

MOST_CONVERSATIONS = 1024

_BYTES_PER_CONVERSATION = 2048
_BYTES_PER_CALL = 32 * 1024

Conversation = Annotated[ListOf[Object], Field(min_length=1)]


class _BatchFields(Fields):
    messages: Annotated[ListOf[Conversation], Field(min_length=1, max_length=MOST_CONVERSATIONS)]


def split_batch(body: Json) -> tuple[ChatFields, list[list[Json]]]:
    """The fields that the conversations share, and the conversations."""
    conversations = read_fields(_BatchFields, body).messages
    fields = read_fields(ChatFields, body | {"messages": conversations[0]})
    if fields.stream:
        raise bad_request("A batch cannot stream: leave `stream` out.", "stream")
    if (fields.n or 1) > 1:
        raise bad_request("A batch has one choice for each conversation: `n` must be 1.", "n")
    return fields, conversations


def cost_of_calls(body: Json, conversations: int, concurrency: int) -> int:
    """What a batch counts for besides its body. Each running call has its own copy of the shared fields."""
    shared = memory_cost(dumps(body | {"messages": None}), len(body))
    return conversations * _BYTES_PER_CONVERSATION + min(conversations, concurrency) * (
        shared + _BYTES_PER_CALL
    )


def join_outcomes(outcomes: Sequence[Outcome]) -> Outcome:
    """Summed usage, the least exact source, and the worst ending and budget outcome."""
    usage: Json | None = None
    # A sum that lacks a conversation would be wrong, so there is none.
    if all(outcome.usage for outcome in outcomes):
        usage = {}
        for outcome in outcomes:
            _add(usage, outcome.usage or {})
    cuts = [outcome.cut for outcome in outcomes if outcome.cut]
    status = worst([outcome.ending.status for outcome in outcomes], get_args(Status))
    return Outcome(
        ending=next(outcome.ending for outcome in outcomes if outcome.ending.status == status),
        upstream_id=outcomes[0].upstream_id,
        usage=usage,
        usage_repaired=any(outcome.usage_repaired for outcome in outcomes),
        source=worst([outcome.source for outcome in outcomes], get_args(CountSource)),
        budget=outcomes[0].budget,
        budget_lowered=outcomes[0].budget_lowered,
        budget_outcome=worst([outcome.budget_outcome for outcome in outcomes], get_args(BudgetOutcome)),
        cut=min(cuts, key=lambda cut: cut.by != "thinkgate", default=None),
        sure=_join_sure([outcome.sure for outcome in outcomes if outcome.sure]),
        is_unanswered=any(outcome.is_unanswered for outcome in outcomes),
    )


def _join_sure(reports: Sequence[SureReport]) -> SureReport | None:
    """Summed peeks and the lowest confidence. It counts as skipped only if every conversation was."""
    applied = [report for report in reports if not report.skipped]
    if not applied:
        return next(iter(reports), None)
    return SureReport(
        sum(report.peeks for report in applied),
        sum(report.peek_tokens for report in applied),
        min((report.confidence for report in applied if report.confidence is not None), default=None),
    )


def join_completions(completions: Sequence[Json], outcome: Outcome) -> Json:
    choices = [completion["choices"][0] | {"index": index} for index, completion in enumerate(completions)]
    body = completions[0] | {"choices": choices, "usage": outcome.usage}
    if outcome.intervened:
        body["thinkgate"] = outcome.report()
    return body


def _add(total: Json, usage: Json) -> None:
    for key, value in usage.items():
        known = total.get(key)
        if isinstance(value, dict):
            total[key] = known if isinstance(known, dict) else {}
            _add(total[key], value)
        elif type(value) in (int, float) and type(known) in (int, float):
            total[key] = known + value
        elif known is None:
            total[key] = value
