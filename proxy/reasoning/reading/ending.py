"""How a backend call really ended."""

from operator import attrgetter

from proxy.core.errors import ApiError, Interrupted, bad_gateway
from proxy.core.events import Ending
from proxy.core.fields import count_at
from proxy.dialects.finishes import CALLED_A_TOOL, FAILED, FILTERED, FINISHED, STOPPED_SHORT
from proxy.reasoning.reading.reader import CallReader

_FINISHES = attrgetter("finishes")
_STOPPED = {"stop"}
_COMPLETED = Ending("completed")
OUT_OF_TOKENS = Ending("incomplete", "max_output_tokens", abrupt=True)


def failed(error: ApiError) -> Ending:
    if isinstance(error, Interrupted):
        return Ending("incomplete", "interrupted", abrupt=True)
    return Ending("failed", error=error, abrupt=True)


def has_finished(call: CallReader, choices: int = 1) -> bool:
    return len(call.choices) >= choices and all(map(_FINISHES, call.choices.values()))


def ending_of(call: CallReader, cap: int | None) -> Ending:
    """The worst ending among the choices that came. Some backends ignore `n` and send only one."""
    if not has_finished(call):
        return failed(bad_gateway("The backend's reply stopped with no finish reason."))
    reasons: set[str] = set().union(*map(_FINISHES, call.choices.values()))
    if reasons == _STOPPED:  # as most replies do
        return _COMPLETED
    if broken := reasons & FAILED:
        return failed(bad_gateway(f"The backend gave up, with the finish reason `{min(broken)}`."))
    if reasons & STOPPED_SHORT:
        return OUT_OF_TOKENS
    if reasons & FILTERED:
        return Ending("incomplete", "content_filter")
    if any(choice.finishes.isdisjoint(FINISHED) and choice.is_mid_call for choice in call.choices.values()):
        return OUT_OF_TOKENS
    used = count_at(call.usage or {}, "completion_tokens") or 0
    if cap and reasons & CALLED_A_TOOL and used >= cap * len(call.choices):
        return Ending("incomplete", "max_output_tokens")
    return _COMPLETED
