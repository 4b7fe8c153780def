"""Compacting a conversation: the model is asked for a summary, of less and less until that fits."""

from dataclasses import replace

from proxy.core.codec import Json
from proxy.core.errors import CONTEXT_OVERFLOW, ApiError
from proxy.core.events import Ending, Outcome
from proxy.core.fields import count_at
from proxy.protocols.responses.compaction import compaction_of
from proxy.protocols.responses.resource import add_usage
from proxy.protocols.responses.shrinking import versions
from proxy.protocols.responses.summary import SummaryWriter, summary_request
from proxy.reasoning.counting.usage import REASONING_TOKENS
from proxy.reasoning.estimate import prompt_tokens
from proxy.reasoning.reading.ending import failed
from proxy.upstream.pipeline import Pipeline

# A shorter prompt than this is not the reason why a summary ran out of tokens.
_CROWDING_TOKENS = 2048


async def compact(
    pipeline: Pipeline, body: Json, view: list[Json], *, erases: bool = False
) -> tuple[Outcome, str | None]:
    """How it ended, with the usage of every try, and the item's content if it completed."""
    usage, budget_left = None, None
    for items in versions(view):
        request = summary_request(body, items, pipeline.dialect, pipeline.policy.max_budget)
        if pipeline.policy.strict_budget and budget_left is not None:  # it covers all the tries together
            request["thinking_token_budget"] = budget_left
        writer = SummaryWriter()
        pipeline.caller.record.upstream_id = None  # The log names the call that counted.
        outcome = await pipeline.run(request, writer)
        usage = add_usage(usage, outcome.usage)
        budget_left = max(0, (outcome.budget or 0) - (count_at(outcome.usage or {}, REASONING_TOKENS) or 0))
        # Where thinkgate ended a reply at its budget, a shorter prompt would not help.
        if not _lacked_room(request, outcome.ending) or (outcome.cut and pipeline.policy.strict_budget):
            break
    outcome = replace(outcome, ending=writer.judge(outcome.ending), usage=usage)
    if outcome.ending.status != "completed":
        return outcome, None
    try:
        return outcome, compaction_of(view, writer.summary, erases=erases).encoded()
    except ApiError as error:
        return replace(outcome, ending=failed(error.bare())), None


def _lacked_room(request: Json, ending: Ending) -> bool:
    if ending.error:
        return ending.error.code == CONTEXT_OVERFLOW or ending.error.status == 413
    # The request has no cap, so it is the context window that filled up.
    return ending.reason == "max_output_tokens" and prompt_tokens(request) > _CROWDING_TOKENS
