"""What a backend spent on one generation, however that ended. The logs, the metrics and quotas read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from proxy.core.codec import Json
from proxy.core.events import Cut, Outcome
from proxy.core.fields import count_at, put
from proxy.reasoning.counting.tally import Tally
from proxy.reasoning.counting.usage import CACHED_TOKENS, REASONING_TOKENS
from proxy.reasoning.estimate import prompt_tokens
from proxy.reasoning.generation import Generation
from proxy.reasoning.reading.ending import has_finished
from proxy.reasoning.watching.observer import WouldCut

OverheadPurpose = Literal["second_call", "probe", "peek"]


@dataclass(slots=True)
class Spend:
    """Every usage here has the shape of chat completions."""

    usage: Json
    is_estimated: bool = False  # no final usage came
    uncut_replies: int = 0  # its choices, if they ran to their own end and so show how long the model thinks
    overhead: Sequence[tuple[OverheadPurpose, Json]] = ()
    would_cut: WouldCut | None = None
    outcome: Outcome | None = None  # of a generation: how it ended, or how it stood when its client left

    @property
    def cut(self) -> Cut | None:
        return self.outcome.cut if self.outcome else None


def spend_of(generation: Generation, outcome: Outcome | None) -> Spend | None:
    """`outcome` is None if the client left. There is no spend if the backend showed nothing."""
    last, usage = generation.call.reader, outcome.usage if outcome else None
    if usage and last.usage and (not last.streamed or has_finished(last)):
        spend = Spend(usage)
    elif any(call.reader.choices or call.reader.usage for call in generation.calls):
        spend = Spend(_estimate(generation, generation.tally(), usage), is_estimated=True)
    else:
        return None
    spend.outcome = outcome or generation.account().outcome({})
    if outcome and outcome.ending.status == "completed" and not spend.cut:
        spend.uncut_replies = len(last.choices)
    if len(generation.calls) > 1 or generation.plan.peeks:
        spend.overhead = list(_overhead(generation, count_at(spend.usage, "prompt_tokens") or 0))
    if generation.plan.observed:
        spend.would_cut = generation.account().would_cut(count_at(spend.usage, REASONING_TOKENS) or 0)
    return spend


def _estimate(generation: Generation, tally: Tally, shown: Json | None) -> Json:
    """The usage that the client was `shown` stands, unless more than that was seen."""
    if shown and (count_at(shown, "completion_tokens") or 0) >= tally.output_tokens:
        return shown
    usage = {
        "prompt_tokens": tally.input_tokens or prompt_tokens(generation.plan.body),
        "completion_tokens": tally.output_tokens,
    }
    put(usage, REASONING_TOKENS, tally.reasoning_tokens)
    if tally.cached_tokens is not None:
        put(usage, CACHED_TOKENS, tally.cached_tokens)
    return usage


def _overhead(generation: Generation, first_input: int) -> Iterator[tuple[OverheadPurpose, Json]]:
    """A later call's output is the client's, so only its input is overhead."""
    calls = [call for call in generation.calls if call.form or not call.was_replaced]
    for at, call in enumerate(calls[1:], start=1):
        if "prompt_tokens" in (usage := call.usage_so_far):
            yield "second_call", usage | {"completion_tokens": 0}
        elif call.reader.choices:
            yield "second_call", {"prompt_tokens": first_input + sum(each.spent for each in calls[:at])}
    if generation.plan.peeks:
        for peek in generation.sure.answered:
            yield "peek", peek.usage
